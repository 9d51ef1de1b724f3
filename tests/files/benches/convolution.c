// A convolution as firmware has it, which knows only an export. It prints its outputs as a serial log.
#include <stdio.h>

#include "layer001.h"

#define P(name) LAYER001_##name

// MultiplyByQuantizedMultiplier, or one floor for a multiplier that is not rounded twice.
static int64_t rescale(int64_t sum, int64_t multiplier, int shift) {
    if (P(ROUNDING)[0] == 'f') return (sum * multiplier) >> (P(MULTIPLIER_BITS) - shift);
    int right = shift < 0 ? -shift : 0;
    int64_t high = (sum * (1 << (shift + right)) * multiplier + (1 << 30)) >> 31;
    int64_t half = ((int64_t)1 << right) / 2;
    return high < 0 ? -((half - high) >> right) : (high + half) >> right;
}

static int32_t accumulate(int item, int row, int column, int channel) {
    int32_t sum = layer001_bias[channel];
    for (int i = 0; i < P(KERNEL_HEIGHT); i++) {
        for (int j = 0; j < P(KERNEL_WIDTH); j++) {
            int y = row * P(STRIDE_HEIGHT) + i * P(DILATION_HEIGHT) - P(PADDING_TOP);
            int x = column * P(STRIDE_WIDTH) + j * P(DILATION_WIDTH) - P(PADDING_LEFT);
            if (y < 0 || y >= P(INPUT_HEIGHT) || x < 0 || x >= P(INPUT_WIDTH)) continue;
            int pixel = ((item * P(INPUT_HEIGHT) + y) * P(INPUT_WIDTH) + x) * P(INPUT_CHANNELS);
            int tap = ((channel * P(KERNEL_HEIGHT) + i) * P(KERNEL_WIDTH) + j) * P(INPUT_CHANNELS);
            for (int k = 0; k < P(INPUT_CHANNELS); k++)
                sum += (layer001_input[pixel + k] - P(INPUT_ZERO_POINT)) *
                       (layer001_weights[tap + k] - P(WEIGHTS_ZERO_POINT));
        }
    }
    return sum;
}

int main(void) {
    int wrong = 0;
    printf("booting\nlayer_1:");
    for (int n = 0; n < P(OUTPUT_SIZE); n++) {
        int channel = n % P(OUTPUT_CHANNELS), pixel = n / P(OUTPUT_CHANNELS), line = pixel / P(OUTPUT_WIDTH);
        int32_t sum = accumulate(line / P(OUTPUT_HEIGHT), line % P(OUTPUT_HEIGHT), pixel % P(OUTPUT_WIDTH), channel);
        int64_t y = rescale(sum, layer001_multiplier[channel], layer001_shift[channel]) + P(OUTPUT_ZERO_POINT);
        y = y < P(CLAMP_MIN) ? P(CLAMP_MIN) : y > P(CLAMP_MAX) ? P(CLAMP_MAX) : y;
        wrong += sum != layer001_accumulators[n] || y != layer001_output[n];
        printf(" %d,", (int)y);
    }
    printf("\n%d wrong\n", wrong);
    return wrong != 0;
}
