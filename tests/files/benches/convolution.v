// A convolution that knows only an export. It writes its outputs with $writememh.
module convolution;
  `include "layer001.vh"

  reg signed [LAYER001_INPUT_WORD_BITS-1:0] inputs[0:LAYER001_INPUT_SIZE-1];
  reg signed [LAYER001_WEIGHTS_WORD_BITS-1:0] weights[0:LAYER001_WEIGHTS_SIZE-1];
  reg signed [LAYER001_BIAS_WORD_BITS-1:0] bias[0:LAYER001_BIAS_SIZE-1];
  reg signed [LAYER001_MULTIPLIER_WORD_BITS-1:0] multiplier[0:LAYER001_MULTIPLIER_SIZE-1];
  reg signed [LAYER001_SHIFT_WORD_BITS-1:0] shift[0:LAYER001_SHIFT_SIZE-1];
  reg signed [LAYER001_ACCUMULATORS_WORD_BITS-1:0] sums[0:LAYER001_ACCUMULATORS_SIZE-1];
  reg signed [LAYER001_OUTPUT_WORD_BITS-1:0] expected[0:LAYER001_OUTPUT_SIZE-1], outputs[0:LAYER001_OUTPUT_SIZE-1];

  integer n, channel, column, row, item, i, j, k, x, y, pixel, tap, right, sum, wrong;
  reg signed [63:0] value, half;

  initial begin
    $readmemh(LAYER001_INPUT_FILE, inputs);
    $readmemh(LAYER001_WEIGHTS_FILE, weights);
    $readmemh(LAYER001_BIAS_FILE, bias);
    $readmemh(LAYER001_MULTIPLIER_FILE, multiplier);
    $readmemh(LAYER001_SHIFT_FILE, shift);
    $readmemh(LAYER001_ACCUMULATORS_FILE, sums);
    $readmemh(LAYER001_OUTPUT_FILE, expected);
    wrong = 0;
    for (n = 0; n < LAYER001_OUTPUT_SIZE; n = n + 1) begin
      channel = n % LAYER001_OUTPUT_CHANNELS;
      column = n / LAYER001_OUTPUT_CHANNELS % LAYER001_OUTPUT_WIDTH;
      row = n / LAYER001_OUTPUT_CHANNELS / LAYER001_OUTPUT_WIDTH % LAYER001_OUTPUT_HEIGHT;
      item = n / LAYER001_OUTPUT_CHANNELS / LAYER001_OUTPUT_WIDTH / LAYER001_OUTPUT_HEIGHT;
      sum = bias[channel];
      for (i = 0; i < LAYER001_KERNEL_HEIGHT; i = i + 1)
        for (j = 0; j < LAYER001_KERNEL_WIDTH; j = j + 1) begin
          y = row * LAYER001_STRIDE_HEIGHT + i * LAYER001_DILATION_HEIGHT - LAYER001_PADDING_TOP;
          x = column * LAYER001_STRIDE_WIDTH + j * LAYER001_DILATION_WIDTH - LAYER001_PADDING_LEFT;
          pixel = ((item * LAYER001_INPUT_HEIGHT + y) * LAYER001_INPUT_WIDTH + x) * LAYER001_INPUT_CHANNELS;
          tap = ((channel * LAYER001_KERNEL_HEIGHT + i) * LAYER001_KERNEL_WIDTH + j) * LAYER001_INPUT_CHANNELS;
          if (y >= 0 && y < LAYER001_INPUT_HEIGHT && x >= 0 && x < LAYER001_INPUT_WIDTH)
            for (k = 0; k < LAYER001_INPUT_CHANNELS; k = k + 1)
              sum = sum + (inputs[pixel+k] - LAYER001_INPUT_ZERO_POINT) * weights[tap+k];
        end

      value = sum * multiplier[channel];
      if (LAYER001_ROUNDING == "floor") value = value >>> (LAYER001_MULTIPLIER_BITS - shift[channel]);
      else begin  // MultiplyByQuantizedMultiplier
        right = shift[channel] < 0 ? -shift[channel] : 0;
        value = ((value <<< (shift[channel] + right)) + (64'sd1 <<< 30)) >>> 31;
        half = (64'sd1 <<< right) >>> 1;
        value = value < 0 ? -((half - value) >>> right) : (value + half) >>> right;
      end
      value = value + LAYER001_OUTPUT_ZERO_POINT;
      if (value < LAYER001_CLAMP_MIN) value = LAYER001_CLAMP_MIN;
      if (value > LAYER001_CLAMP_MAX) value = LAYER001_CLAMP_MAX;
      outputs[n] = value;
      wrong = wrong + (sum !== sums[n] || outputs[n] !== expected[n]);
    end
    $writememh("../layer_1.mem", outputs);
    $display("%0d wrong", wrong);
  end
endmodule
