/** The GPU backend, over the driver API and NVRTC. */
package dev.shunt.device.internal.cuda;
