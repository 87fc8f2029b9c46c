#include "jit/orc/linked_object.hpp"

#include <llvm/ExecutionEngine/Orc/Core.h>
#include <llvm/ExecutionEngine/Orc/ExecutorProcessControl.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/TaskDispatch.h>

#include <cstring>

#include "jit/orc/llvm_support.hpp"

namespace shapejit::orc {
namespace {

namespace lo = llvm::orc;

/// Each object has a session of its own, so that nothing is shared between threads or across a
/// fork, and dropping the object frees all that LLVM kept for it.
struct Session {
  Session() {
    // Errors reach the caller through lookup(); the default reporter would also print them.
    execution.setErrorReporter(llvm::consumeError);
  }
  ~Session() { llvm::consumeError(execution.endSession()); }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  /// The functions that LLVM may call in place of a loop.
  lo::SymbolMap runtime_symbols() {
    lo::SymbolMap symbols;
    const auto add = [&](const char* name, auto* function) {
      symbols[execution.intern(name)] = {lo::ExecutorAddr::fromPtr(function),
                                         llvm::JITSymbolFlags::Exported};
    };
    add("memcpy", &std::memcpy);
    add("memmove", &std::memmove);
    add("memset", &std::memset);
    return symbols;
  }

  lo::ExecutionSession execution{value_of(lo::SelfExecutorProcessControl::Create(
      nullptr, std::make_unique<lo::InPlaceTaskDispatcher>()))};
  lo::ObjectLinkingLayer linker{execution};
};

}  // namespace

LinkedObject::LinkedObject(std::string_view object) {
  const auto session = std::make_shared<Session>();
  lo::JITDylib& library = session->execution.createBareJITDylib("kernel");
  check(library.define(lo::absoluteSymbols(session->runtime_symbols())));
  check(session->linker.add(library, llvm::MemoryBuffer::getMemBufferCopy(object)));
  entry_ =
      value_of(session->execution.lookup({&library}, kEntrySymbol)).getAddress().toPtr<void*>();
  session_ = session;
}

}  // namespace shapejit::orc
