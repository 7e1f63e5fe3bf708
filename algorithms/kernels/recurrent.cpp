// A GRU's gates. `recurrent.py` describes the arrays.

#include "vectors.h"

namespace {

inline Vec sigmoid(Vec x) { return 1 / (1 + exponential(at_most(-x, Vec{} + 40))); }

struct Gates {
  Vec reset, update, candidate;

  // Each pointer is at a row's place for the reset gate. The others are n and 2n further on.
  Gates(Size n, In of_input, In of_state)
      : reset(sigmoid(of_input[0] + of_state[0])),
        update(sigmoid(of_input[n] + of_state[n])),
        candidate(2 * sigmoid(2 * (of_input[2 * n] + reset * of_state[2 * n])) - 1) {}
};

void forward(Size parts, Size heads, Size rows, Size width, In of_input, In of_state, In h,
             Vec* out) {
  const Size n = width / kLanes;
  each_row(parts, heads, rows, [=](Size, Size, Size row) {
    for (Size own = row * n, at = 3 * own; own < (row + 1) * n; ++own, ++at) {
      const Gates gates(n, of_input + at, of_state + at);
      out[own] = gates.candidate + gates.update * (h[own] - gates.candidate);
    }
  });
}

void backward(Size parts, Size heads, Size rows, Size width, In of_input, In of_state, In h,
              In grad, Vec* d_input, Vec* d_state, Vec* d_h) {
  const Size n = width / kLanes;
  each_row(parts, heads, rows, [=](Size, Size, Size row) {
    for (Size own = row * n, at = 3 * own; own < (row + 1) * n; ++own, ++at) {
      const auto [reset, update, candidate] = Gates(n, of_input + at, of_state + at);
      const Vec moved = grad[own] * (1 - update), inner = moved * (1 - candidate * candidate);
      d_input[at] = d_state[at] = inner * of_state[at + 2 * n] * reset * (1 - reset);
      d_input[at + n] = d_state[at + n] = moved * update * (h[own] - candidate);
      d_input[at + 2 * n] = inner;
      d_state[at + 2 * n] = inner * reset;
      d_h[own] += grad[own] * update;
    }
  });
}

}  // namespace

extern "C" {
auto gru = forward;
auto gru_backward = backward;
}
