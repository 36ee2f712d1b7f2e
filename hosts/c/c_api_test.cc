// The C interface, through the shared library: mostly by way of the C++ wrapper.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <fstream>
#include <map>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "hosts/c/include/clusterjit_cpp.h"

namespace clusterjit {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Floats = std::vector<float>;

std::string Model(const std::string& graph) {
  return R"(<ir_version: 10, opset_import: ["" : 21, "my" : 3, "ai.onnx.ml" : 3]> g )" + graph;
}

Options Uncached() {
  Options options;
  options.Set("cache_dir", "");
  return options;
}

Session Open(const std::string& graph, const Options& options = Uncached()) {
  return Session::FromBytes(Model(graph), options);
}

Value Vector(const Floats& values) { return {values.data(), {std::ssize(values)}}; }

Floats Read(const Value& value) {
  return {value.data<float>(), value.data<float>() + value.size()};
}

Floats RunOne(const Session& session, const Floats& x, const RunOptions& options = {}) {
  const Results results = session.Run({Vector(x)}, options);
  return Read(results[0]);
}

// "CODE: message", or "ok".
std::string Outcome(const std::function<void()>& action) {
  try {
    action();
    return "ok";
  } catch (const Error& error) {
    return std::to_string(error.code()) + ": " + error.what();
  }
}

std::string Outcome(clusterjit_error* error) {
  return Outcome([&] { detail::Check(error); });
}

void SameShape(Call& call) { call.SetOutput(0, call.input(0).type(), call.input(0).shape()); }

constexpr char kNegate[] = "(float[n] x) => (float[n] y) { y = Neg(x) }";
constexpr char kTwoOutputs[] =
    "(float[n] x) => (float[n] a, float[n] b) { a = Neg(x) b = Mul(a, x) }";
constexpr char kUsesOp[] = "(float[n] x) => (float[n] y) { [mine] y = my.Op(x) }";
constexpr char kEndless[] = R"((float[1] x, bool go) => (float[1] y) {
  y = Loop("", go, x) <body = b (int64 i, bool c, float[1] s) => (bool c, float[1] s) {}> })";

TEST(Session, DescribesItsInputsAndOutputs) {
  const Session session =
      Open("(float[2] w = {1, 2}, float[n,2] x) => (float[n,2] y) { y = Add(x, w) }");
  ASSERT_EQ(session.input_count(), 2);
  const ValueInfo& x = session.input(session.FindInput("x"));
  EXPECT_EQ(x.type, CLUSTERJIT_FLOAT32);
  EXPECT_THAT(Shape(x.shape, x.shape + x.rank), ElementsAre(-1, 2));
  EXPECT_STREQ(x.dimension_names[0], "n");
  EXPECT_FALSE(x.is_optional);
  EXPECT_TRUE(session.input(1).is_optional);
  EXPECT_STREQ(session.output(0).name, "y");
  EXPECT_THAT(Outcome([&] { session.FindOutput("z"); }), HasSubstr("unknown output 'z'"));

  const Floats values = {10, 20};
  const Results by_default = session.Run({Value(values.data(), {1, 2})});
  EXPECT_THAT(Read(by_default[0]), ElementsAre(11, 22));
  const Results overridden = session.Run({Value(values.data(), {1, 2}), Vector(values)});
  EXPECT_THAT(Read(overridden[0]), ElementsAre(20, 40));
  EXPECT_THAT(session.Statistics().Json(), HasSubstr(R"("runs":"2")"));
  EXPECT_THAT(session.Report().Json(), HasSubstr(R"("op":"Add")"));
}

TEST(Session, TakesAndGivesStringsSequencesAndMaps) {
  const Session session = Open(R"((string[2] s, seq(float[2]) q) => (t, r, m) {
    t = Identity(s)
    i = Constant <value_int = 0> ()
    x = SequenceAt(q, i)
    r = SequenceInsert(q, x)
    m = ai.onnx.ml.ZipMap <classlabels_int64s = [7, 8]> (x) })");
  const clusterjit_string strings[] = {{"a\0b", 3}, {nullptr, 0}};
  const Floats x = {1, 2};
  const Value element = Vector(x);
  const clusterjit_value elements[] = {element.view()};
  const Results results =
      session.Run({Value(strings, {2}), Value(CLUSTERJIT_SEQUENCE, elements, {1})});
  EXPECT_EQ(results[0].string(0), std::string_view("a\0b", 3));
  EXPECT_EQ(results[0].string(1), "");
  EXPECT_THAT(Read(results[1].element(1)), ElementsAre(1, 2));
  const Value map = results[2].element(0);
  EXPECT_EQ(map.element(0).data<int64_t>()[1], 8);
  EXPECT_THAT(Read(map.element(1)), ElementsAre(1, 2));
}

// A model whose next token is the sum of all before it, modulo 7.
std::string WriteDecoderFolder() {
  const std::string folder = testing::TempDir();
  std::ofstream(folder + "/genai_config.json") << R"({"model": {
    "context_length": 20, "eos_token_id": 5, "decoder": {"filename": "model.onnxtxt"}}})";
  std::ofstream(folder + "/model.onnxtxt") << Model(R"((int64[1,s] input_ids,
      float[1,1,p,1] "past_key_values.0.key", float[1,1,p,1] "past_key_values.0.value")
      => (float[1,1,7] logits, "present.0.key", "present.0.value")
      <int64[2] axes = {1, 3}, float seven = {7}, float[1,1,7] words = {0, 1, 2, 3, 4, 5, 6}> {
    ids = Cast <to = 1> (input_ids)
    added = Unsqueeze(ids, axes)
    "present.0.key" = Concat <axis = 2> ("past_key_values.0.key", added)
    "present.0.value" = Concat <axis = 2> ("past_key_values.0.value", added)
    total = ReduceSum <keepdims = 0> ("present.0.value")
    next = Mod <fmod = 1> (total, seven)
    is_next = Equal(words, next)
    logits = Cast <to = 1> (is_next) })");
  return folder;
}

TEST(Generator, GivesTokensUntilAStop) {
  Generator generator(WriteDecoderFolder(), Uncached());
  const auto reply = [&](const std::vector<int64_t>& prompt, const Generation& how) {
    generator.Start(prompt, how);
    std::vector<int64_t> tokens;
    while (const std::optional<int64_t> token = generator.Next()) tokens.push_back(*token);
    return tokens;
  };
  EXPECT_THAT(reply({1, 2}, {}), ElementsAre(3, 6));
  EXPECT_THAT(reply({1, 2}, {.stop = {{6}}}), ElementsAre(3));
  EXPECT_THAT(reply({1, 2}, {.max_new_tokens = 4, .stop = std::vector<int64_t>()}),
              ElementsAre(3, 6, 5, 3));
  EXPECT_THAT(Outcome([&] { generator.Start(std::vector<int64_t>(21)); }), HasSubstr("context"));

  Cancellation cancellation;
  cancellation.Cancel();
  generator.Start({4});
  EXPECT_THAT(Outcome([&] { generator.Next(&cancellation); }), HasSubstr("cancelled"));
  EXPECT_EQ(generator.Next(), 4);
  EXPECT_THAT(Outcome([] { const Generator absent("absent"); }), HasSubstr("absent is no folder"));
}

TEST(Errors, NameTheirCause) {
  EXPECT_THAT(Outcome([] { Session::FromFile("absent.onnx"); }),
              AllOf(HasSubstr("5: "), HasSubstr("absent.onnx")));
  EXPECT_THAT(Outcome([] { Session::FromBytes(""); }), HasSubstr("empty"));
  EXPECT_THAT(Outcome([] { Open(kUsesOp); }), AllOf(HasSubstr("12: "), HasSubstr("my.Op")));
  EXPECT_THAT(Outcome([] { Options().Set("thraeds", "2"); }), HasSubstr("'threads'"));
  EXPECT_EQ(Options().Set("threads", "3").Get("threads"), "3");

  const Session session = Open(kNegate);
  const float x[2] = {};
  const auto run = [&](const std::vector<Value>& inputs) {
    return Outcome([&] { session.Run(inputs); });
  };
  EXPECT_EQ(run({}), "3: input 'x' is missing");
  EXPECT_THAT(run({Value(x, {2}), Value(x, {2})}), HasSubstr("only 1"));
  EXPECT_THAT(run({Value(CLUSTERJIT_INT32, x, {2})}), HasSubstr("input 'x' has the wrong type"));
  EXPECT_EQ(run({Value(99, x, {2})}), "3: input 'x' has the unsupported element type 99");
  EXPECT_EQ(run({Value(CLUSTERJIT_FLOAT32, nullptr, {2})}), "3: input 'x' has no data");
  EXPECT_THAT(run({Value(x, {-1})}), HasSubstr("input 'x' has a bad shape"));
  EXPECT_THAT(run({Value(x, {int64_t{1} << 62})}), HasSubstr("input 'x'"));
  EXPECT_EQ(run({Value(CLUSTERJIT_FLOAT32, nullptr, {0})}), "ok");
}

TEST(Errors, NullPointersAreRefused) {
  auto* session = reinterpret_cast<clusterjit_session*>(1);
  EXPECT_EQ(Outcome(clusterjit_session_open_file(nullptr, nullptr, &session)), "3: 'path' is null");
  EXPECT_EQ(session, nullptr);
  EXPECT_THAT(Outcome(clusterjit_options_create(nullptr)), HasSubstr("null"));
  EXPECT_THAT(Outcome(clusterjit_options_set(nullptr, "a", "b")), HasSubstr("null"));
  EXPECT_THAT(Outcome(clusterjit_session_run(nullptr, nullptr, 0, nullptr, nullptr)),
              HasSubstr("null"));
  EXPECT_THAT(Outcome(clusterjit_session_run(Open(kNegate).get(), nullptr, 1, nullptr, nullptr)),
              HasSubstr("null"));
  EXPECT_THAT(Outcome(clusterjit_add_listener(nullptr, nullptr)), HasSubstr("null"));
  EXPECT_EQ(clusterjit_session_input(nullptr, 0), nullptr);
  clusterjit_session_free(nullptr);
  clusterjit_results_free(nullptr);
}

TEST(Errors, AnExceptionFromACCallbackDoesNotCross) {
  const Options options = Uncached();
  const clusterjit_op op{.struct_size = sizeof(op),
                         .domain = "my",
                         .name = "Op",
                         .kernel = [](void*, clusterjit_call*) -> clusterjit_error* { throw 7; }};
  ASSERT_EQ(Outcome(clusterjit_options_add_op(options.get(), &op)), "ok");
  EXPECT_THAT(Outcome([&] { RunOne(Open(kUsesOp, options), {1}); }), HasSubstr("kernel threw"));
}

TEST(Structs, MayComeFromAnEarlierOrLaterHeader) {
  int releases = 0;
  struct Later {
    clusterjit_listener listener;
    void* added = nullptr;
  } later{{sizeof(Later), &releases, [](void* user) { ++*static_cast<int*>(user); },
           [](void*, int32_t, const void*, size_t) -> clusterjit_error* { return nullptr; },
           [](void*) { ADD_FAILURE() << "a field past struct_size was read"; }}};
  const auto add = [&](size_t size) {
    later.listener.struct_size = size;
    const Options options = Uncached();
    const std::string outcome =
        Outcome(clusterjit_options_add_listener(options.get(), &later.listener));
    Open(kNegate, options);
    return outcome;
  };
  EXPECT_EQ(add(offsetof(clusterjit_listener, flush)), "ok");
  later.listener.flush = nullptr;
  EXPECT_EQ(add(sizeof(Later)), "ok");
  later.added = &later;
  EXPECT_THAT(add(sizeof(Later)), HasSubstr("later version"));
  EXPECT_EQ(releases, 3);
  EXPECT_THAT(add(0), HasSubstr("struct_size"));
}

// Programs that are already built depend on these.
TEST(Structs, KeepTheirLayout) {
  EXPECT_EQ(clusterjit_api_version(), CLUSTERJIT_API_VERSION);
  EXPECT_EQ(sizeof(clusterjit_value), 24);
  EXPECT_EQ(sizeof(clusterjit_string), 16);
  EXPECT_EQ(offsetof(clusterjit_value_info, dimension_names), 40);
  EXPECT_EQ(offsetof(clusterjit_listener, flush), 32);
  EXPECT_EQ(offsetof(clusterjit_log_sink, on_warning), 24);
  EXPECT_EQ(offsetof(clusterjit_op, decomposition_size), 64);
  EXPECT_EQ(offsetof(clusterjit_thread_pool, parallel_for), 32);
  EXPECT_EQ(offsetof(clusterjit_run_options, user), 40);
  EXPECT_EQ(offsetof(clusterjit_step, output_count), 56);
}

TEST(Listeners, HearACompileBeginIfTheyAsk) {
  std::vector<int32_t> kinds;
  const clusterjit_listener listener{
      .struct_size = sizeof(listener),
      .user = &kinds,
      .on_event = [](void* user, int32_t kind, const void*, size_t) -> clusterjit_error* {
        static_cast<std::vector<int32_t>*>(user)->push_back(kind);
        return nullptr;
      },
      .hears_starts = 1};
  const Options options = Uncached();
  ASSERT_EQ(Outcome(clusterjit_options_add_listener(options.get(), &listener)), "ok");
  RunOne(Open(kNegate, options), {1});
  EXPECT_THAT(kinds, ElementsAre(CLUSTERJIT_CLUSTERING_EVENT, CLUSTERJIT_COMPILE_STARTED,
                                 CLUSTERJIT_COMPILATION_EVENT));
}

TEST(Listeners, HearUntilRemovedAndTheirErrorsGoToTheLog) {
  std::vector<int32_t> kinds;
  std::vector<std::string> warnings;
  int flushes = 0;
  SetLogSink([&](const char* warning) { warnings.emplace_back(warning); });
  {
    const Registration failing =
        AddListener([](const Message&) { throw std::runtime_error("deaf"); });
    const Registration hearing =
        AddListener([&](const Message& event) { kinds.push_back(event.kind); }, [&] { ++flushes; });
    EXPECT_THAT(RunOne(Open(kNegate), {1}), ElementsAre(-1));
  }
  Open(kNegate);
  SetLogSink(nullptr);
  EXPECT_THAT(kinds, ElementsAre(CLUSTERJIT_CLUSTERING_EVENT, CLUSTERJIT_COMPILATION_EVENT));
  EXPECT_EQ(flushes, 1);
  EXPECT_THAT(warnings, AllOf(testing::Not(testing::IsEmpty()), Each(HasSubstr("deaf"))));
  EXPECT_THAT(Outcome([] { Message{CLUSTERJIT_REMARK, "\xff"}.Json(); }),
              HasSubstr("XlaOptimizationRemark"));
}

TEST(Outputs, CompiledCodeWritesStraightToTheCallersMemory) {
  // The kernel sees where the cluster before it has put `a`, and where the input is.
  const void *seen_a = nullptr, *seen_x = nullptr;
  Options options = Uncached();
  options.AddKernel(
      "my", "Op",
      [&](Call& call) {
        seen_a = call.input(0).data<void>();
        seen_x = call.input(1).data<void>();
        std::fill_n(call.output(0).data<float>(), call.output(0).size(), 5.0F);
      },
      SameShape);
  const Session session =
      Open("(float[n] x) => (float[n] a, float[n] b) { a = Neg(x) b = my.Op(a, x) }", options);
  const Floats x = {1, 2, 3};
  const Floats a(3), b(3);
  const Results results = session.Run({Vector(x)}, {.outputs = {Vector(a), Vector(b)}});
  EXPECT_EQ(seen_a, a.data());
  EXPECT_EQ(seen_x, x.data());
  EXPECT_EQ(results[1].data<float>(), b.data());
  EXPECT_THAT(a, ElementsAre(-1, -2, -3));
  EXPECT_THAT(b, Each(5));
}

TEST(Outputs, MayOverwriteAnInput) {
  for (const char* auto_jit : {"on", "off"}) {
    const Session session =
        Open("(float[n] x) => (float[n] a, float[n] b, float[n] x) { a = Neg(x) b = Mul(a, x) }",
             Uncached().Set("auto_jit", auto_jit));
    const Floats x = {1, 2, 3}, copy(3);
    const Results results = session.Run({Vector(x)}, {.outputs = {Vector(x), {}, Vector(copy)}});
    EXPECT_THAT(x, ElementsAre(-1, -2, -3));
    EXPECT_THAT(Read(results[1]), ElementsAre(-1, -4, -9));
    EXPECT_THAT(copy, ElementsAre(1, 2, 3));
  }
}

TEST(Outputs, AreAllocatedOnceTheirShapeIsKnown) {
  const Session session = Open("(float[n] x) => (a, nonzero) { a = Neg(x) nonzero = NonZero(x) }");
  std::map<size_t, std::vector<char>> memory;
  const auto allocate = [&](size_t index, size_t bytes, const Value& output) {
    EXPECT_FALSE(memory.contains(index));
    EXPECT_EQ(bytes, index == 0 ? 12 : 16);
    EXPECT_EQ(output.shape(), index == 0 ? Shape({3}) : Shape({1, 2}));
    return (memory[index] = std::vector<char>(bytes)).data();
  };
  const Results results = session.Run({Vector({4, 0, 5})}, {.allocate_output = allocate});
  EXPECT_EQ(results[0].data<void>(), memory[0].data());
  EXPECT_EQ(reinterpret_cast<int64_t*>(memory[1].data())[1], 2);
  EXPECT_THAT(RunOne(session, {1}, {.allocate_output = [](auto...) { return nullptr; }}),
              ElementsAre(-1));
  const auto refuse = [](auto...) -> void* { throw Error(CLUSTERJIT_RESOURCE_EXHAUSTED, "full"); };
  EXPECT_EQ(Outcome([&] { RunOne(session, {1}, {.allocate_output = refuse}); }), "8: full");
}

TEST(Outputs, ThatDoNotFitAreRefusedUntouched) {
  const Session session = Open(kTwoOutputs);
  const Floats small(2, 9), fits(3);
  const auto run = [&](const std::vector<Value>& outputs) {
    return Outcome([&] { RunOne(session, {1, 2, 3}, {.outputs = outputs}); });
  };
  EXPECT_EQ(run({Vector(small)}), "3: output 'a' is float32[3], but its buffer is float32[2]");
  EXPECT_THAT(small, Each(9));
  EXPECT_THAT(run({Vector(fits), Vector(fits)}), HasSubstr("overlaps another output"));
  EXPECT_THAT(run({{}, {}, {}}), HasSubstr("only 2"));
}

TEST(Cancelling, StopsAnEndlessLoopAndLeavesTheSessionFit) {
  const Session session = Open(kEndless);
  Cancellation cancellation;
  const Floats x = {3};
  const auto run = [&](bool go) {
    return Outcome(
        [&] { session.Run({Vector(x), Value(&go, {})}, {.cancellation = &cancellation}); });
  };
  const std::jthread canceller([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    cancellation.Cancel();
  });
  EXPECT_EQ(run(true), "1: the run was cancelled");
  EXPECT_EQ(run(false), "1: the run was cancelled");
  cancellation.Reset();
  EXPECT_EQ(run(false), "ok");
}

TEST(Cancelling, StopsACompile) {
  // Each slice has a size of its own, and so a kernel.
  std::string outputs, nodes;
  for (int i = 1; i <= 48; ++i) {
    const std::string n = std::to_string(i);
    outputs += (i > 1 ? ", y" : "y") + n;
    nodes += "e" + n + " = Constant <value_ints = [" + n + "]> () s" + n + " = Slice(x, zero, e" +
             n + ") y" + n + " = Softmax(s" + n + ")\n";
  }
  std::atomic<int> compiles = 0;
  Cancellation cancellation;
  std::jthread canceller;
  Options options = Uncached();
  options.AddListener(
      [&](const Message& event) { compiles += event.kind == CLUSTERJIT_COMPILATION_EVENT; });
  options.AddKernel(
      "my", "Op",
      [&](Call& call) {
        std::fill_n(call.output(0).data<float>(), call.output(0).size(), 0.0F);
        if (canceller.joinable()) return;
        canceller = std::jthread([&] {
          std::this_thread::sleep_for(std::chrono::milliseconds(5));
          cancellation.Cancel();
        });
      },
      SameShape);
  const Session session =
      Open("(float[64] in) => (" + outputs +
               ") { x = my.Op(in) zero = Constant <value_ints = [0]> ()\n" + nodes + "}",
           options);
  EXPECT_EQ(Outcome([&] { RunOne(session, Floats(64), {.cancellation = &cancellation}); }),
            "1: the run was cancelled");
  EXPECT_EQ(compiles, 0);
  EXPECT_THAT(RunOne(session, Floats(64)), ElementsAre(1));
  EXPECT_EQ(compiles, 1);
  EXPECT_THAT(session.Statistics().Json(),
              AllOf(HasSubstr(R"("failedCompiles":"0")"), HasSubstr(R"("evaluatorRuns":"0")")));
}

TEST(Ops, AKernelSeesItsNodeAndAttributes) {
  Options options = Uncached();
  options.AddKernel("my", "Op", [](Call& call) {
    EXPECT_STREQ(call.node_name(), "mine");
    EXPECT_EQ(call.opset(), 3);
    EXPECT_EQ(call.input(1).type(), CLUSTERJIT_NONE);
    EXPECT_EQ(call.attribute<int64_t>("i", 0), 7);
    EXPECT_EQ(call.attribute("absent", 0.5F), 0.5F);
    EXPECT_THAT(Read(*call.attribute("fs")), ElementsAre(1, 2));
    EXPECT_THAT(Read(*call.attribute("t")), ElementsAre(4));
    EXPECT_EQ(call.attribute("ss")->string(1), "b");
    // It has no shape function, so the data can decide.
    call.SetOutput(0, CLUSTERJIT_STRING, {static_cast<int64_t>(call.input(2).data<float>()[0])});
    call.SetString(0, 1, call.attribute("s")->string(0));
    EXPECT_THAT(Outcome([&] { call.SetString(0, 2, ""); }), HasSubstr("no string at position 2"));
  });
  const Session session = Open(R"((float[1] x) => (y) {
    [mine] y = my.Op <i = 7, fs = [1.0, 2.0], s = "text", ss = ["a", "b"], t = float[1] {4}> (x, "", x) })",
                               options);
  const Results results = session.Run({Vector({2})});
  EXPECT_EQ(results[0].shape(), Shape({2}));
  EXPECT_EQ(results[0].string(1), "text");
}

TEST(Ops, FailuresNameTheNode) {
  const auto run = [](OpFunction kernel, OpFunction shapes) {
    return Outcome(
        [&] { RunOne(Open(kUsesOp, Uncached().AddKernel("my", "Op", kernel, shapes)), {1}); });
  };
  const auto nothing = [](Call&) {};
  EXPECT_EQ(run([](Call&) { throw std::runtime_error("no"); }, SameShape),
            "2: node 'mine' (Op): no");
  EXPECT_THAT(run(nothing, nullptr), HasSubstr("'mine' (Op): its kernel gave no output 0"));
  EXPECT_THAT(run(nothing, nothing), HasSubstr("gave no type for output 0"));
  EXPECT_THAT(run(nothing, [](Call& call) { call.SetOutput(0, CLUSTERJIT_FLOAT32, {-2}); }),
              HasSubstr("output 0 has a bad shape"));
  EXPECT_THAT(run([](Call& call) { call.SetOutput(0, CLUSTERJIT_INT8, {1}); }, SameShape),
              HasSubstr("gave int8[1] for output 0, but its shape function float32[1]"));
}

TEST(ThreadPool, RunsKernelsOnTheHostsThreadsInAnyOrder) {
  const std::string graph = "(float[256,256] x) => (y) { p = MatMul(x, x) y = Softmax(p) }";
  Floats x(size_t{256} * 256);
  for (size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<float>(i)) / 8;
  const auto run = [&](const Options& options) {
    const Results results = Open(graph, options).Run({Value(x.data(), {256, 256})});
    return Read(results[0]);
  };
  const Floats alone = run(Uncached().Set("threads", "1"));

  std::set<int> counts;
  const ParallelFor on_threads = [&](int count, const auto& work) {
    counts.insert(count);
    std::vector<std::jthread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
  };
  EXPECT_EQ(run(Uncached().SetThreadPool(3, on_threads)), alone);
  ASSERT_FALSE(counts.empty());
  EXPECT_EQ(*counts.rbegin(), 3);  // A kernel with fewer tasks asks for fewer threads.
  counts.clear();
  EXPECT_EQ(run(Uncached().SetThreadPool(3, on_threads).Set("threads", "2")), alone);
  EXPECT_THAT(counts, ElementsAre(2));
  EXPECT_EQ(run(Uncached().SetThreadPool(4,
                                         [](int count, const auto& work) {
                                           while (count-- > 0) work(count);
                                         })),
            alone);
  EXPECT_THAT(Outcome([&] { Options().SetThreadPool(0, on_threads); }), HasSubstr("at least 1"));
}

// Each step as "cluster 0,1: x -> a" or "host 2".
std::vector<std::string> Steps(const Partition& partition) {
  std::vector<std::string> steps;
  for (size_t s = 0; s < partition.step_count(); ++s) {
    const Step& step = partition.step(s);
    std::string& text = steps.emplace_back(step.cluster != nullptr ? "cluster" : "host");
    for (size_t i = 0; i < step.node_count; ++i)
      text += (i > 0 ? "," : " ") + std::to_string(step.nodes[i]);
    if (step.cluster == nullptr) continue;
    text += ":";
    for (size_t i = 0; i < step.input_count; ++i) text += std::string(" ") + step.inputs[i]->name;
    text += " ->";
    for (size_t i = 0; i < step.output_count; ++i) text += std::string(" ") + step.outputs[i]->name;
  }
  return steps;
}

TEST(Partition, LeavesUnknownOpsToTheHostAndRunsTheRest) {
  std::vector<Message> events;
  Options options = Uncached();
  options.AddListener([&](const Message& event) { events.push_back(event); });
  // The nodes are out of order and share a name, and an Identity and a duplicate stay.
  const Partition partition =
      Partition::FromBytes(Model(R"((float[n] x) => (float[n] y, float[n] c) {
    [n] y = Mul(h, k)
    [n] a = Neg(x)
    [n] b = Identity(a)
    [n] c = Neg(x)
    [n] h = my.Op(b, c)
    k = Constant <value_float = 2.0> () })"),
                           options);
  ASSERT_THAT(Steps(partition),
              ElementsAre("host 5", "cluster 1,2,3: x -> b c", "host 4", "cluster 0: h -> y"));
  EXPECT_STREQ(partition.step(2).reason, "the op is not supported");
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(events[0].kind, CLUSTERJIT_CLUSTERING_EVENT);

  const Results first = partition.Run(1, {Vector({1, 2})});
  EXPECT_THAT(Read(first[1]), ElementsAre(-1, -2));
  const Floats y(2);
  partition.Run(3, {first[0]}, {.outputs = {Vector(y)}});
  EXPECT_THAT(y, ElementsAre(-2, -4));
  ASSERT_EQ(events.size(), 3);
  EXPECT_THAT(events[2].Json(), HasSubstr(partition.step(3).cluster));
  EXPECT_THAT(partition.Statistics().Json(), HasSubstr(R"("specializedRuns":"1")"));
  EXPECT_THAT(Outcome([&] { partition.Run(2, {}); }), HasSubstr("step 2 is not a cluster"));
  EXPECT_THAT(Outcome([&] { partition.Run(1, {}); }), HasSubstr("input 'x' is missing"));
}

TEST(Partition, NeverSplitsAFunction) {
  const std::string model = Model("(float[n] x) => (y) { a = Neg(x) b = my.Op(a) y = Abs(b) }");
  const auto steps = [&](const char* function) {
    return Steps(Partition::FromBytes(model, Uncached().AddDecomposition("my", "Op", function)));
  };
  EXPECT_THAT(steps("F (x) => (y) { e = Exp(x) y = Add(e, x) }"),
              ElementsAre("cluster 0,1,2: x -> y"));
  const auto split = ElementsAre("cluster 0: x -> a", "host 1", "cluster 2: b -> y");
  EXPECT_THAT(steps("F (x) => (y) { e = Exp(x) u = Unique(e) y = Sqrt(u) }"), split);
  EXPECT_THAT(steps("F (x) => (y) { y = Constant <value_float = 1.0> () }"), split);
}

TEST(Partition, TakesDeclaredShapesAsAdvice) {
  const Partition partition = Partition::FromBytes(Model(R"((float[n] x) => (y) <float[2] h> {
    h = my.Op(x)
    y = Shape(h) })"),
                                                   Uncached());
  ASSERT_THAT(Steps(partition), ElementsAre("host 0", "cluster 1: h -> y"));
  const Results results = partition.Run(1, {Vector({1, 2, 3})});
  EXPECT_EQ(*results[0].data<int64_t>(), 3);
}

TEST(Partition, RunsAClusterOfDeadNodes) {
  const Partition partition =
      Partition::FromBytes(Model("(float[n] x) => (float[n] x) { unused = Neg(x) }"), Uncached());
  ASSERT_THAT(Steps(partition), ElementsAre("cluster 0: x ->"));
  EXPECT_EQ(partition.Run(0, {Vector({1})}).size(), 0);
}

}  // namespace
}  // namespace clusterjit
