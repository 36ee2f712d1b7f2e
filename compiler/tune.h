#ifndef CLUSTERJIT_COMPILER_TUNE_H_
#define CLUSTERJIT_COMPILER_TUNE_H_
#include <cstdlib>
#include <string>
inline long Tune(const char* name, long fallback) {
  const char* value = std::getenv((std::string("T_") + name).c_str());
  return value ? std::atol(value) : fallback;
}
#endif
