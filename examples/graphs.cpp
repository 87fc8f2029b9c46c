// A residual block and a transformer layer, each as one handle. The argument is the target.
#include <cstdio>
#include <shapejit/shapejit.hpp>
#include <string>
#include <vector>

namespace {

/// Gives a constant one value everywhere, where a real program has trained ones.
void fill(shapejit::Graph& graph, const std::string& name, const std::vector<std::int64_t>& shape,
          float value) {
  std::size_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  graph.constant(name, shape, shapejit::DType::f32, std::vector(count, value).data());
}

shapejit::Graph residual_block() {
  shapejit::Graph graph;
  fill(graph, "filters", {64, 64, 3, 3}, 1.0F / 256);
  fill(graph, "zeros", {64}, 0);
  fill(graph, "ones", {64}, 1);
  graph.add(R"--(
    x = input shape=1x64x28x28
    conv1 = conv2d x=x w=filters pad=1
    norm1 = batch_norm x=conv1 mean=zeros variance=ones eps=0
    hidden = elementwise epilogue=relu(norm1)
    conv2 = conv2d x=hidden w=filters pad=1
    norm2 = batch_norm x=conv2 mean=zeros variance=ones eps=0
    y = elementwise epilogue="relu(norm2 + x)"
    output y)--");
  return graph;
}

shapejit::Graph transformer_layer() {
  shapejit::Graph graph("vary 64\n x = input shape=1x?x256\n normal = normalize x=x kind=rms");
  fill(graph, "square", {256, 256}, 1.0F / 256);
  fill(graph, "widening", {1024, 256}, 1.0F / 256);
  fill(graph, "narrowing", {256, 1024}, 1.0F / 1024);
  graph.add(R"--(
    q_rows = linear x=normal w=square
    k_rows = linear x=normal w=square
    v_rows = linear x=normal w=square
    q_heads = reshape x=q_rows shape=1x?x4x64
    k_heads = reshape x=k_rows shape=1x?x4x64
    v_heads = reshape x=v_rows shape=1x?x4x64
    q = permute x=q_heads perm=0,2,1,3
    k = permute x=k_heads perm=0,2,1,3
    v = permute x=v_heads perm=0,2,1,3
    mixed = attention q=q k=k v=v causal=1
    by_token = permute x=mixed perm=0,2,1,3
    joined = reshape x=by_token shape=1x?x256
    projected = linear x=joined w=square
    middle = elementwise epilogue="x + projected"
    normal2 = normalize x=middle kind=rms
    wide = linear x=normal2 w=widening
    active = elementwise epilogue=relu(wide)
    narrow = linear x=active w=narrowing
    y = elementwise epilogue="middle + narrow"
    output y)--");
  return graph;
}

/// Runs it on ones, and returns the output at `index`.
float run(const shapejit::CompiledGraph& graph, std::size_t count, std::size_t index) {
  std::vector<float> host(count, 1);
  const shapejit::Buffer x(graph.target(), count * sizeof(float));
  const shapejit::Buffer y(graph.target(), count * sizeof(float));
  const shapejit::Buffer workspace = graph.make_workspace();
  x.upload(host.data());
  graph({x.data()}, {y.data()}, {.workspace = workspace});
  y.download(host.data());
  return host[index];
}

}  // namespace

int main(int argc, char** argv) try {
  const shapejit::Target target = argc > 1 ? argv[1] : "cpu";
  const shapejit::Runtime jit;
  for (const auto& kernel : transformer_layer().kernels(target))
    std::printf("%-22s %s\n", kernel.name.c_str(), kernel.problem.line().c_str());
  const auto block = residual_block().compile(jit, target);
  const auto layer = transformer_layer().compile(jit, target);
  std::printf("the block gives %.2f, and the layer %.2f\n",
              run(block, 64UL * 28 * 28, 14 * 28 + 14), run(layer.at(37), 37UL * 256, 0));
} catch (const shapejit::TargetUnavailable& error) {
  std::printf("no GPU to run on: %s\n", error.what());
}
