#include <gmock/gmock.h>

#include <array>
#include <thread>

#include "shapejit/shapejit.h"

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    const shapejit_options options{.cache_dir = "", .threads = 1};
    ASSERT_EQ(shapejit_runtime_create(&options, &jit), SHAPEJIT_OK);
  }

  ~CApi() override {
    shapejit_runtime_destroy(jit);
    shapejit_kernel_destroy(kernel);
    shapejit_packed_destroy(packed);
  }

  shapejit_runtime* jit = nullptr;
  shapejit_kernel* kernel = nullptr;
  shapejit_packed* packed = nullptr;
  shapejit_operands operands{};
};

TEST_F(CApi, AQuantizedProductOutlivesItsRuntime) {
  ASSERT_EQ(shapejit_compile(jit, "gemm m=1 n=2 k=2 dtype=u8 prepack=b", nullptr, &kernel),
            SHAPEJIT_OK);
  shapejit_runtime_destroy(std::exchange(jit, nullptr));
  const std::array<std::uint8_t, 2> a = {3, 5};
  const std::array<std::int8_t, 4> b = {1, 2, 3, -4};
  const std::array<float, 2> scales = {1, 0.5};
  std::array<std::uint8_t, 2> c{};
  ASSERT_EQ(shapejit_pack(kernel, b.data(), nullptr, &packed), SHAPEJIT_OK);
  EXPECT_EQ(shapejit_accepts(kernel, packed), 1);

  const shapejit_quantization quantization{2, 1, scales.data(), 1, 0, 4, 100};
  std::vector<char> workspace(shapejit_workspace_size(kernel));
  operands.a = a.data(), operands.packed_b = packed, operands.c = c.data();
  operands.quantization = &quantization;
  operands.workspace = workspace.data(), operands.workspace_size = workspace.size();
  ASSERT_EQ(shapejit_call(kernel, &operands), SHAPEJIT_OK) << shapejit_last_error();
  EXPECT_THAT(c, ElementsAre(107, 97));

  operands.b = b.data();
  EXPECT_EQ(shapejit_call(kernel, &operands), SHAPEJIT_INVALID_ARGUMENT);
  EXPECT_THAT(shapejit_last_error(), HasSubstr("b: is given both plain and packed"));
}

TEST_F(CApi, WeightsArePackedAgainInPlace) {
  ASSERT_EQ(shapejit_compile(jit, "gemm m=1 n=1 k=2 prepack=b", nullptr, &kernel), SHAPEJIT_OK);
  const std::array<float, 2> a = {1, 10};
  float c = 0;
  ASSERT_EQ(shapejit_pack(kernel, a.data(), nullptr, &packed), SHAPEJIT_OK);
  ASSERT_EQ(shapejit_repack(kernel, packed, std::array<float, 2>{3, 4}.data(), nullptr),
            SHAPEJIT_OK);
  operands.a = a.data(), operands.packed_b = packed, operands.c = &c;
  ASSERT_EQ(shapejit_call(kernel, &operands), SHAPEJIT_OK) << shapejit_last_error();
  EXPECT_EQ(c, 43);
}

TEST_F(CApi, AnExtentIsGivenAtTheCall) {
  ASSERT_EQ(shapejit_compile(jit, "gemm m=1 n=1 k=1 vary=m", nullptr, &kernel), SHAPEJIT_OK);
  const std::array<float, 3> a = {2, 3, 4};
  std::array<float, 3> c{};
  std::vector<char> workspace(shapejit_workspace_size(kernel));
  operands.a = a.data(), operands.b = a.data(), operands.c = c.data();
  operands.workspace = workspace.data(), operands.workspace_size = workspace.size();
  ASSERT_EQ(shapejit_call_at(kernel, 2, nullptr, 0, &operands), SHAPEJIT_OK)
      << shapejit_last_error();
  EXPECT_THAT(c, ElementsAre(4, 6, 0));
  EXPECT_EQ(shapejit_call(kernel, &operands), SHAPEJIT_INVALID_ARGUMENT);
  EXPECT_THAT(shapejit_last_error(), HasSubstr("extent: is missing"));
}

TEST_F(CApi, OperandsGoByNameOrIndex) {
  ASSERT_EQ(shapejit_compile(jit, "gemm m=1 n=1 k=2 prepack=b epilogue='acc * g' operands=g:scalar",
                             nullptr, &kernel),
            SHAPEJIT_OK);
  ASSERT_EQ(shapejit_operand_count(kernel), 4);
  EXPECT_STREQ(shapejit_operand_name(kernel, 3), "g");
  EXPECT_STREQ(shapejit_operand_name(kernel, 4), "");
  const std::array<float, 2> a = {1, 10};
  ASSERT_EQ(shapejit_pack(kernel, a.data(), nullptr, &packed), SHAPEJIT_OK);
  std::vector<char> workspace(shapejit_workspace_size(kernel));
  operands.workspace = workspace.data(), operands.workspace_size = workspace.size();
  const float g = 2;
  float c = 0;
  const shapejit_named_operand named[] = {{nullptr, a.data(), nullptr},
                                          {nullptr, nullptr, packed},
                                          {"g", &g, nullptr},
                                          {"c", &c, nullptr}};
  ASSERT_EQ(shapejit_call_with(kernel, named, 4, &operands), SHAPEJIT_OK) << shapejit_last_error();
  EXPECT_EQ(c, 202);

  EXPECT_EQ(shapejit_call_with(kernel, named, 3, &operands), SHAPEJIT_INVALID_ARGUMENT);
  EXPECT_STREQ(shapejit_last_error(), "c: the operand is missing");
  shapejit_gemm_function function = nullptr;
  EXPECT_EQ(shapejit_function(kernel, &function), SHAPEJIT_UNSUPPORTED_PROBLEM);
}

TEST_F(CApi, ASmallProductHasABareFunctionAndAnOrigin) {
  for (const auto origin : {SHAPEJIT_ORIGIN_EMITTED, SHAPEJIT_ORIGIN_MEMORY}) {
    shapejit_kernel_destroy(kernel);
    ASSERT_EQ(shapejit_compile(jit, "gemm m=1 n=1 k=2", nullptr, &kernel), SHAPEJIT_OK);
    EXPECT_EQ(shapejit_origin(kernel), origin);
  }
  shapejit_gemm_function function = nullptr;
  ASSERT_EQ(shapejit_function(kernel, &function), SHAPEJIT_OK);
  const std::array<float, 2> a = {3, 4};
  float c = 0;
  function(a.data(), a.data(), &c);
  EXPECT_EQ(c, 25);
}

TEST_F(CApi, AGenericKernelStandsIn) {
  ASSERT_EQ(shapejit_compile_nowait(jit, "transpose shape=2x2", "cpu", &kernel), SHAPEJIT_OK);
  EXPECT_EQ(shapejit_is_generic(kernel), 1);
  const std::array<float, 4> x = {1, 2, 3, 4};
  std::array<float, 4> y{};
  operands.x = x.data(), operands.y = y.data();
  ASSERT_EQ(shapejit_call(kernel, &operands), SHAPEJIT_OK);
  EXPECT_THAT(y, ElementsAre(1, 3, 2, 4));
}

TEST_F(CApi, ErrorsAreCodesWithAMessageForEachThread) {
  const char* line = "gemm m=1 n=1 k=1";
  EXPECT_EQ(shapejit_compile(jit, "gemm m=1 n=1 k=1 dtype=f16 prepack=a", nullptr, &kernel),
            SHAPEJIT_UNSUPPORTED_PROBLEM);
  EXPECT_EQ(shapejit_compile(jit, line, "tpu", &kernel), SHAPEJIT_INVALID_ARGUMENT);
  EXPECT_EQ(shapejit_compile(jit, line, "cuda:99", &kernel), SHAPEJIT_TARGET_UNAVAILABLE);
  EXPECT_EQ(shapejit_compile(jit, "gemm m=1 n=1", nullptr, &kernel), SHAPEJIT_INVALID_PROBLEM);
  std::thread([] {
    EXPECT_STREQ(shapejit_last_error(), "");
    EXPECT_EQ(shapejit_call(nullptr, nullptr), SHAPEJIT_INVALID_ARGUMENT);
  }).join();
  EXPECT_THAT(shapejit_last_error(), testing::StartsWith("k: "));
  EXPECT_EQ(kernel, nullptr);
}

TEST_F(CApi, NullsAreRefusedByName) {
  EXPECT_EQ(shapejit_compile(jit, nullptr, nullptr, &kernel), SHAPEJIT_INVALID_ARGUMENT);
  EXPECT_STREQ(shapejit_last_error(), "line: must not be null");
  EXPECT_EQ(shapejit_runtime_create(nullptr, nullptr), SHAPEJIT_INVALID_ARGUMENT);
  EXPECT_EQ(shapejit_pack_a(nullptr, &operands, nullptr, &packed), SHAPEJIT_INVALID_ARGUMENT);
  EXPECT_STREQ(shapejit_last_error(), "kernel: must not be null");
  EXPECT_STREQ(shapejit_plan(nullptr), "");
  EXPECT_THAT(shapejit_version(), testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
}

}  // namespace
