# The dense BF16 peak of one device, in TFLOP/s. Data sheets often give the sparse figure, which is twice as high.
# A file for --gpu-peaks has the same form.
#
# An entry applies to a GPU whose name has all of the entry's words, and the entry with the most words wins. So an
# entry without a form factor stands for the SXM part.
#
# `clock_mhz` is the SM clock at which the peak is rated: the peak over the tensor cores' FLOPs per clock, which are
# 4,096 for each of Hopper's SMs. Only the estimate from counters uses it.

# NVIDIA Ampere and Ada
A10: 125
A10G: 70
A30: 165
A40: 149.7
A100: 312
A800: 312
L4: 121
L40: 181
L40S: 362

# NVIDIA Hopper
H20: 148
H100: {tflops: 989, clock_mhz: 1830}
H100 PCIe: {tflops: 756, clock_mhz: 1620}
H100 NVL: {tflops: 835, clock_mhz: 1545}
H800: {tflops: 989, clock_mhz: 1830}
H800 PCIe: {tflops: 756, clock_mhz: 1620}
H200: {tflops: 989, clock_mhz: 1830}
H200 NVL: {tflops: 836, clock_mhz: 1545}
GH200: {tflops: 989, clock_mhz: 1830}

# NVIDIA Blackwell
B200: 2250
B300: 2250
GB200: 2500
GB300: 2500

# AMD. An MI250X card shows two devices, and this is the peak of one.
MI250X: 191.5
MI300X: 1307
MI325X: 1307
MI355X: 2500

# Google, for one chip. GKE and JAX call the v5e "v5 lite", and JAX calls the v6e "v6 lite".
TPU v4: 275
v5e: 197
v5 lite: 197
v5p: 459
v6e: 918
v6 lite: 918
