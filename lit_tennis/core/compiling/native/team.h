// The threads of one call. Each always takes the same rows, and sums are made in order, so results repeat exactly.

#pragma once

#if THREADS > 1
extern "C" int omp_get_thread_num(), omp_get_num_threads();
#endif

struct Team {
  long own, count;

  bool is_first() const { return THREADS == 1 || own == 0; }
  // Of this thread's share of so many. Its edges lie on whole lines of the cache.
  long start(long extent, long later = 0) const { return extent * (own + later) / count / 16 * 16; }
  long stop(long extent) const { return own + 1 == count ? extent : start(extent, 1); }

  void meet() const {
#pragma omp barrier
  }

  template <class Work>
  void in_turn(Work work) const {
    for (long turn = 0; turn < count; turn++) {
      if (turn) meet();
      if (turn == own) work();
    }
  }

  template <float (*combine)(float, float)>
  void add(float* __restrict whole, const float* part, long size) const {
    for (long i = 0; i < size; i++) whole[i] = own ? combine(whole[i], part[i]) : part[i];
  }

  void multiply(products::Matrix a, const products::Matrix& b, const float* bias, products::Matrix out) const {
    const long first = start(a.rows);
    a.data += first * a.down, out.data += first * out.down, a.rows = out.rows = stop(a.rows) - first;
    if (a.rows) products::multiply(a, b, bias, out);
  }
};

template <class Work>
static void together(Work work) {
#if THREADS == 1
  work(Team{0, 1});
#else
#ifdef __SSE__
  const unsigned callers = __builtin_ia32_stmxcsr();  // whether it flushes denormal numbers
#endif
#pragma omp parallel num_threads(THREADS)
  {
#ifdef __SSE__
    const unsigned before = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(callers);
#endif
    work(Team{omp_get_thread_num(), omp_get_num_threads()});
#ifdef __SSE__
    __builtin_ia32_ldmxcsr(before);
#endif
  }
#endif
}

// Many calls in one, of this library's function or of others'. The caller is free of Python until they are done.
extern "C" void run_all(long count, void (**functions)(char**, float*), char** pointers, long width, float* workspace) {
  for (long call = 0; call < count; call++) functions[call](pointers + call * width, workspace);
}
