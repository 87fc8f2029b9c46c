#include "jit/orc/specializer.hpp"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/IPO/GlobalDCE.h>

#include <memory>

#include "jit/compiler_scope.hpp"
#include "jit/orc/llvm_support.hpp"

namespace shapejit::orc {
namespace {

const char* cpu_name(x86::Isa isa) {
  return isa == x86::Isa::avx512 ? "x86-64-v4" : "x86-64-v3";
}

std::unique_ptr<llvm::TargetMachine> make_target_machine(const std::string& triple, x86::Isa isa) {
  initialize_llvm();
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (target == nullptr) throw CompileError("", error);
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(triple, cpu_name(isa), "", {}, llvm::Reloc::PIC_,
                                  llvm::CodeModel::Small, llvm::CodeGenOptLevel::Aggressive));
}

/// Builds a constant of `type` from the front of `words`.
llvm::Constant* take_constant(llvm::Type* type, std::span<const std::int64_t>& words) {
  if (type->isIntegerTy(64) && !words.empty()) {
    llvm::Constant* word = llvm::ConstantInt::getSigned(type, words.front());
    words = words.subspan(1);
    return word;
  }
  std::vector<llvm::Constant*> members;
  if (auto* array = llvm::dyn_cast<llvm::ArrayType>(type)) {
    members.resize(array->getNumElements());
    for (auto& member : members) member = take_constant(array->getElementType(), words);
    return llvm::ConstantArray::get(array, members);
  }
  if (auto* record = llvm::dyn_cast<llvm::StructType>(type)) {
    for (llvm::Type* member : record->elements()) members.push_back(take_constant(member, words));
    return llvm::ConstantStruct::get(record, members);
  }
  throw CompileError("", "a template's constant does not match the value given for it");
}

void bind(llvm::Module& module, const Instance& instance, x86::Isa isa) {
  llvm::GlobalVariable* constant = module.getNamedGlobal(instance.constant);
  llvm::Function* entry = module.getFunction(instance.entry);
  if (constant == nullptr || entry == nullptr) {
    throw CompileError("", "a template lacks " + instance.entry + " or its constant");
  }
  std::span<const std::int64_t> words = instance.value;
  constant->setInitializer(take_constant(constant->getValueType(), words));
  constant->setConstant(true);
  constant->setLinkage(llvm::GlobalValue::InternalLinkage);

  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.setComdat(nullptr);
    if (&function != entry) function.setLinkage(llvm::GlobalValue::InternalLinkage);
    function.addFnAttr("target-cpu", cpu_name(isa));
    function.addFnAttr("prefer-vector-width", std::to_string(static_cast<int>(isa)));
    function.removeFnAttr("target-features");
  }
  entry->setName(kEntrySymbol);
}

void optimize(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PipelineTuningOptions tuning;
  tuning.SLPVectorization = true;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(call_graph);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);

  llvm::ModulePassManager passes;
  passes.addPass(llvm::GlobalDCEPass());  // First, so that no time goes to the other entry points.
  passes.addPass(builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O3));
  passes.run(module, modules);
}

std::string emit_object(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile)) {
    throw CompileError("", "LLVM cannot write objects for this target");
  }
  passes.run(module);
  return std::string(object);
}

}  // namespace

std::string compiler_version() {
  return "LLVM " LLVM_VERSION_STRING;
}

std::string specialize(const Instance& instance, x86::Isa isa, Listings* listings) {
  const CompilerScope scope;
  llvm::LLVMContext context;
  // A loop hint that does not apply to some shape is a warning, which LLVM would print.
  context.setDiagnosticHandlerCallBack(
      [](const llvm::DiagnosticInfo* /*info*/, void* /*context*/) {});
  const auto module = value_of(llvm::parseBitcodeFile({instance.bitcode, "template"}, context));
  const auto machine = make_target_machine(module->getTargetTriple(), isa);
  bind(*module, instance, isa);
  optimize(*module, *machine);

  std::string ir;
  if (listings != nullptr) llvm::raw_string_ostream(ir) << *module;
  std::string object = emit_object(*module, *machine);
  if (listings != nullptr) {
    const std::string stem = "kernel" + std::to_string(listings->size() / 2);
    listings->push_back({stem + ".ll", ir});
    listings->push_back({stem + ".o", object});
  }
  return object;
}

}  // namespace shapejit::orc
