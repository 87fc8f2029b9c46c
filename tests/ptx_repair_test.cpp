#include "jit/nvrtc/ptx_repair.hpp"

#include "jit/nvrtc/compiler.hpp"
#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

using testing::HasSubstr;

constexpr const char* kSum = "add.s32 %sum, %counter, -3;";
constexpr const char* kScaledStore = R"(
  shl.b32 %scaled, %sum, 2;
  add.s32 %address, %scaled, %base;
  st.shared.u32 [%address+16], %counter;)";

/// A loop of two turns, and what stands before it, at its start and after it.
std::string loop_with(std::string_view before, std::string_view within, std::string_view after) {
  return fmt::format(R"(
  .reg .b32 %counter, %sum, %scaled, %base, %address;
  .reg .pred %again;
  mov.u32 %base, %ntid.x;
  mov.u32 %counter, %tid.x;
  {}
$loop:
  {}
  add.s32 %counter, %counter, 32;
  setp.lt.u32 %again, %counter, 64;
  @%again bra $loop;
  {}
)",
                     before, within, after);
}

TEST(PtxRepair, CopiesACounterThatChangesBeforeItsSumIsScaled) {
  for (const std::string& ptx :
       {loop_with(kSum, "", kScaledStore), loop_with("", kSum, kScaledStore),
        loop_with(kSum, kScaledStore, "")}) {
    std::string expected = ptx;
    expected.replace(
        ptx.find(kSum), std::string_view(kSum).size(),
        "{ .reg .b32 kept; prmt.b32 kept, %counter, 0, 0x3210; add.s32 %sum, kept, -3; }");
    EXPECT_EQ(cuda::repaired(ptx), expected);
  }
}

TEST(PtxRepair, LeavesWhatPtxasGetsRight) {
  const std::string together = fmt::format("{}{}", kSum, kScaledStore);
  for (const std::string& ptx :
       {loop_with(together, "", ""), loop_with("", together, ""), loop_with("", "", together),
        loop_with("add.s32 %sum, %base, -3;", "", kScaledStore),
        loop_with(kSum, "", "add.s32 %address, %sum, %base;\nst.shared.u8 [%address], %base;"),
        loop_with(kSum, "", "shl.b32 %scaled, %sum, 2;\nst.global.u32 [%base], %scaled;"),
        loop_with(kSum, "", "ret;") + kScaledStore,
        loop_with(kSum, "", "") + ".entry other() {" + kScaledStore}) {
    EXPECT_EQ(cuda::repaired(ptx), std::nullopt) << ptx;
  }
}

TEST(PtxRepair, TheRepairedModuleIsTheOneAssembled) {
  SKIP_IF_ABSENT(absence_of_nvrtc());
  const std::string source =
      fmt::format("extern \"C\" __global__ void mine() {{ asm volatile({:?}); }}",
                  loop_with(kSum, "// )\" \\ stays text", kScaledStore));
  Listings files;
  const std::string cubin = cuda::compile(source, {}, 90, &files);
  EXPECT_THAT(std::ranges::find(files, "kernel.ptx", &Listing::file_name)->content,
              HasSubstr("prmt.b32 kept"));
  EXPECT_THAT(cubin, HasSubstr(".text.mine"));
  EXPECT_THAT(cubin, HasSubstr(".text.shapejit_after"));
}

}  // namespace
}  // namespace shapejit::test
