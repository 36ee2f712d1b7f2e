#include "runtime/exec/executable.h"

#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "ir/weight_store.h"
#include "proto/executable.pb.h"
#include "runtime/exec/prepared_weights.h"
#include "runtime/exec/thread_pool.h"

namespace clusterjit {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

ExecutableProto Parse(const std::string& text) {
  ExecutableProto proto;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &proto));
  return proto;
}

TEST(Binding, ChecksGuardsAndSizesForOverflow) {
  const ExecutableProto proto = Parse(R"pb(
    symbols { is_element: true }
    guards {
      expression {
        constant: -2
        terms {
          coefficient: 4
          atoms {}
        }
      }
      relation: NON_NEGATIVE
    }
    slots {
      bytes {
        terms {
          coefficient: 1
          atoms {}
          atoms {}
        }
      }
    }
    slots { bytes { constant: 1 } }
  )pb");
  Tensor n;
  const auto with = [&](int64_t value) {
    n = Tensor::Of<int64_t>({}, {value});
    return std::vector<Argument>{{&n}};
  };
  EXPECT_TRUE(GuardsHold(proto, with(1)));
  EXPECT_FALSE(GuardsHold(proto, with(0)));
  EXPECT_FALSE(GuardsHold(proto, with((int64_t{1} << 62) + 1)));
  const Graph cluster;
  const auto executable = Executable::Load(proto, cluster).value();
  EXPECT_EQ(executable->Bind(with(9), 1)->slot_offsets[1], 128);
  EXPECT_FALSE(executable->Bind(with(int64_t{1} << 32), 1).ok());
}

int kernel_calls = 0;

// buffers[1] = buffers[0] + 1.
int64_t Increment(void* const* buffers, const int64_t* /*symbols*/, void* /*scratch*/,
                  int64_t /*begin*/, int64_t /*end*/) {
  ++kernel_calls;
  *static_cast<int32_t*>(buffers[1]) = *static_cast<int32_t*>(buffers[0]) + 1;
  return 0;
}

struct RecordingStore : WeightStore {
  void ReleasePages(const Tensor& weight) const override { released.push_back(weight.IntAt(0)); }
  mutable std::vector<int64_t> released;
};

// Prepares weight 0 plus 2 under key 7, and weight 1, which the steps read too, plus 1.
ExecutableProto TwoPreparedBuffers(uint64_t second_key) {
  ExecutableProto proto = Parse(R"pb(
    kernels {}
    buffers { kind: PARAMETER }
    buffers { kind: PARAMETER index: 1 }
    buffers { kind: STAGING bytes: 4 }
    buffers { kind: PREPARED bytes: 4 content_key: 7 }
    buffers { kind: PREPARED bytes: 4 }
    prologue {
      buffers: [ 0, 2 ]
      written: 2
      tasks { constant: 1 }
    }
    prologue {
      buffers: [ 2, 3 ]
      written: 3
      tasks { constant: 1 }
    }
    prologue {
      buffers: [ 1, 4 ]
      written: 4
      tasks { constant: 1 }
    }
    steps { buffers: [ 1, 3, 4 ] }
  )pb");
  proto.mutable_buffers(4)->set_content_key(second_key);
  return proto;
}

TEST(PreparedWeights, AreSharedByContentWhileInUse) {
  const Graph cluster;
  RecordingStore store;
  const Machine machine{ThreadPool::Shared(1)};
  PreparedWeights weights(cluster, &store, machine);
  const Tensor a = Tensor::Of<int32_t>({}, {10});
  const Tensor b = Tensor::Of<int32_t>({}, {20});
  const auto prepare = [&](uint64_t second_key) {
    const ExecutableProto proto = TwoPreparedBuffers(second_key);
    kernel_calls = 0;
    const KernelFunction kernel = Increment;
    return *weights.Prepare(proto, FlatCode(proto, FlatPart::kPrologue, &kernel).linked(),
                            {{&a, true}, {&b, true}});
  };
  const auto value = [](const auto& memory) { return *static_cast<int32_t*>(memory.get()); };
  {
    const auto first = prepare(8);
    EXPECT_EQ(kernel_calls, 3);
    EXPECT_EQ(value(first[3]), 12);
    EXPECT_THAT(store.released, ElementsAre(10));
    const auto second = prepare(9);
    EXPECT_EQ(kernel_calls, 1);
    EXPECT_EQ(second[3], first[3]);
    EXPECT_EQ(value(second[4]), 21);
    EXPECT_EQ(weights.bytes(), 3 * 64);
  }
  EXPECT_EQ(weights.bytes(), 0);
  prepare(8);
  EXPECT_EQ(kernel_calls, 3);
}

TEST(Executable, RefusesCodeThatDoesNotLink) {
  const Graph cluster;
  const auto loaded = Executable::Load(Parse("objects: 'text' kernels { symbol: 'k' }"), cluster);
  EXPECT_THAT(loaded.status().message(), HasSubstr("cannot link"));
}

}  // namespace
}  // namespace clusterjit
