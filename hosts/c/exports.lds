/* The functions of clusterjit.h, and nothing else. A later release that adds some lists those in a
   version of their own. */
CLUSTERJIT_1 {
  global:
    clusterjit_*;
  local:
    *;
};

CLUSTERJIT_2 {
  global:
    clusterjit_generator_free;
    clusterjit_generator_next;
    clusterjit_generator_open;
    clusterjit_generator_start;
} CLUSTERJIT_1;
