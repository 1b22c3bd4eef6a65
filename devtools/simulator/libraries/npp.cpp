// The NPP calls behind FormatConverterOp's resizing, scaling and reordering of channels.
// Sizes and accesses are NPP's. Pixel values need not be: resizing takes the nearest neighbour.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "../launch.h"

namespace {

constexpr int kNppSuccess = 0, kNppKernelError = -1000;

struct Size {
  int width, height;
};
struct Rectangle {
  int x, y, width, height;
};
struct Context {  // NppStreamContext, which is passed by value
  void* stream;
  char facts_about_the_device[40];
};

template <typename Value, size_t Channels>
struct Image {
  using Pixel = std::array<Value, Channels>;
  const void* data;
  int step;
  Size size;
  size_t bytes() const { return size_t(step) * (size.height - 1) + size.width * sizeof(Pixel); }
};

// Gives each pixel of `to` the converted value of the pixel at the same place in `from`.
template <typename From, typename To, typename Convert>
int map_pixels(const char* name, From from, To to, const Context& context, Convert convert) {
  const auto run = [=](const char* source, char* target) {
    for (size_t row = 0; row < size_t(to.size.height); ++row) {
      const auto* in = reinterpret_cast<const typename From::Pixel*>(
          source + row * from.size.height / to.size.height * from.step);
      auto* out = reinterpret_cast<typename To::Pixel*>(target + row * to.step);
      for (size_t column = 0; column < size_t(to.size.width); ++column) {
        const auto pixel = in[column * from.size.width / to.size.width];
        for (size_t channel = 0; channel < out->size(); ++channel)
          out[column][channel] = convert(pixel, channel);
      }
    }
  };
  const sim::Launch launch{name,       from.data, from.bytes(), const_cast<void*>(to.data),
                           to.bytes(), run};
  return simLaunch(context.stream, launch) ? kNppKernelError : kNppSuccess;
}

template <typename Value, size_t From, size_t To>
int swap_channels(const char* name, const void* from, int from_step, void* to, int to_step,
                  Size size, const int* order, const Context& context, Value filler = 0) {
  std::array<size_t, To> sources;
  std::copy_n(order, To, sources.begin());
  return map_pixels(name, Image<Value, From>{from, from_step, size},
                    Image<Value, To>{to, to_step, size}, context, [=](auto pixel, size_t channel) {
                      return sources[channel] < From ? pixel[sources[channel]] : filler;
                    });
}

}  // namespace

SIM_API int nppGetStreamContext(Context* context) { return *context = {}, kNppSuccess; }

#define RESIZE(name, channels)                                                           \
  SIM_API int name(const void* from, int from_step, Size from_size, Rectangle, void* to, \
                   int to_step, Size to_size, Rectangle, int, Context context) {         \
    return map_pixels(#name, Image<uint8_t, channels>{from, from_step, from_size},       \
                      Image<uint8_t, channels>{to, to_step, to_size}, context,           \
                      [](auto pixel, size_t channel) { return pixel[channel]; });        \
  }
RESIZE(nppiResize_8u_C3R_Ctx, 3)
RESIZE(nppiResize_8u_C4R_Ctx, 4)

#define SWAP_IN_PLACE(name, Value, channels)                                                      \
  SIM_API int name(void* image, int step, Size size, const int* order, Context context) {         \
    return swap_channels<Value, channels, channels>(#name, image, step, image, step, size, order, \
                                                    context);                                     \
  }
SWAP_IN_PLACE(nppiSwapChannels_8u_C3IR_Ctx, uint8_t, 3)
SWAP_IN_PLACE(nppiSwapChannels_8u_C4IR_Ctx, uint8_t, 4)
SWAP_IN_PLACE(nppiSwapChannels_32f_C3IR_Ctx, float, 3)
SWAP_IN_PLACE(nppiSwapChannels_32f_C4IR_Ctx, float, 4)

SIM_API int nppiSwapChannels_8u_C3C4R_Ctx(const void* from, int from_step, void* to, int to_step,
                                          Size size, const int* order, uint8_t alpha,
                                          Context context) {
  return swap_channels<uint8_t, 3, 4>(__func__, from, from_step, to, to_step, size, order, context,
                                      alpha);
}

SIM_API int nppiSwapChannels_8u_C4C3R_Ctx(const void* from, int from_step, void* to, int to_step,
                                          Size size, const int* order, Context context) {
  return swap_channels<uint8_t, 4, 3>(__func__, from, from_step, to, to_step, size, order, context);
}

SIM_API int nppiScale_8u32f_C3R_Ctx(const void* from, int from_step, void* to, int to_step,
                                    Size size, float low, float high, Context context) {
  return map_pixels(__func__, Image<uint8_t, 3>{from, from_step, size},
                    Image<float, 3>{to, to_step, size}, context, [=](auto pixel, size_t channel) {
                      return low + pixel[channel] * (high - low) / 255;
                    });
}

SIM_API int nppiScale_32f8u_C3R_Ctx(const void* from, int from_step, void* to, int to_step,
                                    Size size, float low, float high, Context context) {
  return map_pixels(__func__, Image<float, 3>{from, from_step, size},
                    Image<uint8_t, 3>{to, to_step, size}, context, [=](auto pixel, size_t channel) {
                      return uint8_t(std::lround(
                          255 * std::clamp((pixel[channel] - low) / (high - low), 0.0f, 1.0f)));
                    });
}
