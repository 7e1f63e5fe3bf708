// Moves images in one pass over their bytes. torch would index each of their values by itself.

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace {

using Size = int64_t;

// Plane p begins `starts[p]` bytes into `in`. `moves` is [2, planes]: down, and then across.
void shift_planes(Size threads, Size planes, Size height, Size width, Size pixel_bytes,
                  const char* in, const Size* starts, const Size* moves, char* out) {
  const Size line = width * pixel_bytes;
#pragma omp parallel for num_threads(threads)
  for (Size plane = 0; plane < planes; ++plane) {
    const Size across = std::clamp(moves[planes + plane], 1 - width, width - 1) * pixel_bytes;
    const Size left = std::max<Size>(-across, 0), right = std::max<Size>(across, 0);
    for (Size y = 0; y < height; ++y) {
      const Size row = std::clamp<Size>(y + moves[plane], 0, height - 1);
      const char* from = in + starts[plane] + row * line;
      char* to = out + (plane * height + y) * line;
      std::memcpy(to + left, from + right, line - left - right);
      for (Size at = left; at-- > 0;) to[at] = to[at + pixel_bytes];
      for (Size at = line - right; at < line; ++at) to[at] = to[at - pixel_bytes];
    }
  }
}

}  // namespace

extern "C" {
auto shift = shift_planes;
}
