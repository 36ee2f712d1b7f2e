#include "hosts/python/native/generator.h"

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "hosts/python/native/session.h"
#include "runtime/generate/generator.h"

namespace clusterjit::python {
namespace {

std::vector<int64_t> ReadTokens(nb::handle tokens) {
  std::vector<int64_t> list;
  for (const nb::handle token : tokens) list.push_back(nb::cast<int64_t>(token));
  return list;
}

void StartReply(Generator& generator, const nb::list& prompt, nb::handle max_new_tokens,
                nb::handle stop, double temperature, int64_t top_k, double top_p, uint64_t seed) {
  Generator::Request request{.prompt = ReadTokens(prompt),
                             .sampling = {temperature, top_k, top_p, seed}};
  if (!max_new_tokens.is_none()) request.max_new_tokens = nb::cast<int64_t>(max_new_tokens);
  if (!stop.is_none()) request.stop = ReadTokens(stop);
  RaiseIfError(Subject::kInput, generator.Start(std::move(request)));
}

nb::object NextToken(Generator& generator) {
  const std::optional<int64_t> token = ValueOrRaise(Subject::kInput, [&] {
    const WithoutGil released;
    return generator.Next({.should_stop = SignalHandlerRaised});
  }());
  return token ? nb::cast(*token) : nb::none();
}

}  // namespace

void BindGenerator(nb::module_& module) {
  nb::class_<DecoderFolder>(module, "DecoderFolder")
      .def("__init__",
           [](DecoderFolder* self, nb::handle path) {
             new (self)
                 DecoderFolder(ValueOrRaise(Subject::kModel, ReadDecoderFolder(FromStr(path))));
           })
      .def_prop_ro("model", [](const DecoderFolder& self) { return ToStr(self.model); })
      .def_prop_ro("logits", [](const DecoderFolder& self) { return ToStr(self.logits); })
      .def_ro("context_length", &DecoderFolder::context_length);
  nb::class_<Generator>(module, "Generator")
      .def_static(
          "create",
          [](nb::handle session, const DecoderFolder& folder) {
            return ValueOrRaise(Subject::kModel, Generator::Create(SessionOf(session), folder))
                .release();
          },
          nb::rv_policy::take_ownership)
      .def("start", &StartReply, nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg())
      .def("next", &NextToken)
      .def_prop_ro("reused_tokens", &Generator::reused_tokens);
}

}  // namespace clusterjit::python
