/* The firmware is released together with the Python package, under the same number. */
#ifndef SH_CORE_VERSION_H
#define SH_CORE_VERSION_H

#define SH_FIRMWARE_VERSION "0.4.2"

#endif
