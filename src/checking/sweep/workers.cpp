#include "src/checking/sweep/workers.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <list>
#include <optional>
#include <system_error>

#include "shapejit/error.hpp"
#include "src/checking/sweep/shrink.hpp"

namespace shapejit::sweep {
namespace {

constexpr unsigned kSecondsForAKernel = 600;

enum Exit : std::uint8_t { kAllRight, kFoundFault, kNoTarget };

/// In memory that children share with their parent.
template <class Value>
std::shared_ptr<Value> make_inherited() {
  void* page =
      mmap(nullptr, sizeof(Value), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) throw std::bad_alloc();
  return {new (page) Value(), [](Value* value) { munmap(value, sizeof(Value)); }};
}

struct Counts {
  std::atomic<std::int64_t> next, trials, kernels;
};

/// What a child is doing, for its parent to read once it has ended.
struct Notes {
  using Text = std::array<char, 32768>;

  static void write(Text& text, std::string_view words) {
    text[words.copy(text.data(), text.size() - 1)] = '\0';
  }

  Text subject, plan, failure;
};

Exit work(const Campaign& campaign, Counts& counts, Notes& notes) {
  try {
    const Checker checker(campaign.rules, [&](const std::string& subject, const std::string& plan) {
      Notes::write(notes.subject, subject);
      Notes::write(notes.plan, plan);
      if (!plan.empty()) ++counts.kernels;
      alarm(kSecondsForAKernel);
    });
    for (std::int64_t index = 0; (index = counts.next++) < campaign.count; ++counts.trials) {
      Notes::write(notes.subject, "");
      Notes::write(notes.plan, "");
      Notes::write(notes.failure, campaign.check(checker, index));
      if (notes.failure.front() != '\0') return kFoundFault;
    }
    return kAllRight;
  } catch (const TargetUnavailable& error) {
    Notes::write(notes.failure, error.message());
    return kNoTarget;
  } catch (const std::exception& error) {
    Notes::write(notes.failure, error.what());
    return kFoundFault;
  }
}

class Child {
 public:
  Child(const Campaign& campaign, Counts& counts) : process_(fork()) {
    if (process_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (process_ > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    _exit(work(campaign, counts, *notes_));
  }
  ~Child() {
    if (!status_ && kill(process_, SIGKILL) == 0) waitpid(process_, nullptr, 0);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  bool has_ended() {
    if (int status = 0; waitpid(process_, &status, WNOHANG) != 0) status_ = status;
    return status_.has_value();
  }

  /// Once it has ended.
  std::optional<Fault> fault() const {
    const int status = status_.value_or(0);
    if (status == 0) return std::nullopt;
    std::string message = notes_->failure.data();
    if (WIFSIGNALED(status)) {
      message = WTERMSIG(status) == SIGALRM ? "it did not finish" : strsignal(WTERMSIG(status));
    } else if (WEXITSTATUS(status) == kNoTarget) {
      throw TargetUnavailable("target", message);
    }
    return Fault{notes_->subject.data(), notes_->plan.data(), message};
  }

 private:
  std::shared_ptr<Notes> notes_ = make_inherited<Notes>();
  pid_t process_;
  std::optional<int> status_;
};

}  // namespace

Tally Campaign::run() const {
  const auto counts = make_inherited<Counts>();
  const auto tally = [&] { return Tally{counts->trials, counts->kernels}; };
  std::list<Child> children;
  do {
    while (std::ssize(children) < std::min<std::int64_t>(jobs, count - counts->next))
      children.emplace_back(*this, *counts);
    usleep(2000);
    on_progress(tally());
    const auto ended = std::ranges::find_if(children, &Child::has_ended);
    if (ended == children.end()) continue;
    const std::optional<Fault> fault = ended->fault();
    children.erase(ended);
    if (!fault) continue;
    ++counts->trials;
    if (!on_fault(*fault)) break;
  } while (!children.empty() || counts->next < count);
  return tally();
}

Fault shrunk(const Fault& fault, Rules rules) {
  if (fault.plan.empty()) return fault;
  Fault smallest = fault;
  rules.most_compiled = 2;
  shrunk(Problem(fault.subject), [&](const Problem& smaller) {
    rules.suspect = smallest.plan;
    bool fails = false;
    const auto check = [&](const Checker& checker, std::int64_t /*index*/) {
      return checker.check(smaller);
    };
    const auto keep = [&](const Fault& found) {
      fails = !found.plan.empty();
      if (fails) smallest = found;
      return false;
    };
    Campaign{rules, 1, check, keep}.run();
    return fails;
  });
  return smallest;
}

}  // namespace shapejit::sweep
