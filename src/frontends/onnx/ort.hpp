// ONNX Runtime's API, which the provider gets when it is loaded and so links nothing of.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <exception>
#include <span>

#include "shapejit/error.hpp"

namespace shapejit::onnx {

/// That of ONNX Runtime 1.23. No later function may be called, whatever the headers have.
constexpr std::uint32_t kApiVersion = 23;

template <class OrtValueHandle>
std::span<const std::byte> bytes_in(const OrtValueHandle& tensor) {
  return {static_cast<const std::byte*>(tensor.GetTensorRawData()), tensor.GetTensorSizeInBytes()};
}

/// No exception may pass into ONNX Runtime.
template <class Work>
OrtStatus* status_of(const Work& work) noexcept {
  const auto failure = [](OrtErrorCode code, const std::exception& error) {
    return Ort::GetApi().CreateStatus(code, error.what());
  };
  try {
    work();
    return nullptr;
  } catch (const Ort::Exception& error) {
    return failure(error.GetOrtErrorCode(), error);
  } catch (const InvalidArgument& error) {
    return failure(ORT_INVALID_ARGUMENT, error);
  } catch (const InvalidProblem& error) {
    return failure(ORT_INVALID_ARGUMENT, error);
  } catch (const UnsupportedProblem& error) {
    return failure(ORT_NOT_IMPLEMENTED, error);
  } catch (const std::exception& error) {
    return failure(ORT_FAIL, error);
  }
}

}  // namespace shapejit::onnx
