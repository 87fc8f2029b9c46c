#pragma once

#include "src/frontends/onnx/engine.hpp"

namespace shapejit::onnx {

constexpr const char* kProviderName = "ShapejitExecutionProvider";

/// That of one session.
class Provider : public OrtEp {
 public:
  /// `gpu` is null for the CPU.
  Provider(const Gpu* gpu, bool takes_subgraphs, Ort::ConstSessionOptions options,
           const OrtLogger* logger);

 private:
  void claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) const;
  void report(const std::string& text) const;

  Engine engine_;
  bool takes_subgraphs_;
  std::string report_file_;
  Ort::Logger logger_;
};

}  // namespace shapejit::onnx
