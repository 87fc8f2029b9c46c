// Opens an ONNX model with shapejit's provider, and runs it on ones. The model has one input and
// one output, both of floats.
//
//     example-onnx_session /path/to/libshapejit_onnx.so model.onnx
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdio>
#include <string_view>

int main(int count, char** arguments) try {
  if (count != 3) throw std::runtime_error("expected the provider's path and a model's");
  Ort::Env environment;
  environment.RegisterExecutionProviderLibrary("shapejit", arguments[1]);
  Ort::SessionOptions options;
  for (const Ort::ConstEpDevice& device : environment.GetEpDevices()) {
    if (std::string_view(device.EpName()) == "ShapejitExecutionProvider" &&
        std::string_view(device.EpMetadata().GetValue("target")) == "cpu")
      options.AppendExecutionProvider_V2(environment, {device}, Ort::KeyValuePairs());
  }
  Ort::Session session(environment, arguments[2], options);

  std::vector<int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  std::replace(shape.begin(), shape.end(), -1, 1);
  Ort::Value x = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(),
                                                 shape.size());
  std::fill_n(x.GetTensorMutableData<float>(), x.GetTensorTypeAndShapeInfo().GetElementCount(), 1);

  Ort::IoBinding binding(session);
  binding.BindInput(session.GetInputNames()[0].c_str(), x);
  binding.BindOutput(session.GetOutputNames()[0].c_str(), x.GetTensorMemoryInfo());
  session.Run({}, binding);
  std::printf("the first output is %g\n", *binding.GetOutputValues()[0].GetTensorData<float>());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
