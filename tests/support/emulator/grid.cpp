// Runs a CUDA grid on one x86-64 thread. Each CUDA thread of a block is a fibre, which yields at every barrier.

struct Coordinates { unsigned x, y, z; };
using Kernel = void (*)(void** arguments);

enum State { NEW, AT_WARP_BARRIER, AT_BLOCK_BARRIER, FINISHED };
constexpr unsigned MAX_THREADS = 1024, WARP = 32, SAVED_REGISTERS = 6;

struct Fibre {
  alignas(16) void* stack[2048];
  void* stack_pointer;
  State state;
};

static Fibre fibres[MAX_THREADS], *running;
static void* scheduler_stack_pointer;
static Kernel kernel;
static void** kernel_arguments;

// The C library's swapcontext makes a system call at each switch, which would be most of a kernel's time.
extern "C" void switch_stacks(void** save_to, void* resume);
asm(R"(
  .text
switch_stacks:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  ret
)");

static void yield(State state) {
  running->state = state;
  switch_stacks(&running->stack_pointer, scheduler_stack_pointer);
}

static void run_thread() {
  kernel(kernel_arguments);
  yield(FINISHED);
}

extern "C" {
Coordinates threadIdx, blockIdx, blockDim, gridDim;
alignas(16) char dynamic_shared_memory[1 << 16];
unsigned long long shuffled_values[MAX_THREADS];

void __syncthreads() { yield(AT_BLOCK_BARRIER); }
void __syncwarp(unsigned) { yield(AT_WARP_BARRIER); }
}

// Resumes those of the threads that are in `state`, and says whether there were any.
static bool resume(unsigned first, unsigned stop, State state) {
  bool any = false;
  for (unsigned thread = first; thread < stop; thread++) {
    running = &fibres[thread];
    if (running->state != state) continue;
    threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / blockDim.x / blockDim.y};
    switch_stacks(&scheduler_stack_pointer, running->stack_pointer);
    any = true;
  }
  return any;
}

static void run_block(unsigned n_threads) {
  for (Fibre* fibre = fibres; fibre < fibres + n_threads; fibre++) {
    // The first switch returns into run_thread, with the stack aligned as it is after a call.
    void** return_address = fibre->stack + sizeof fibre->stack / sizeof(void*) - 2;
    *return_address = reinterpret_cast<void*>(run_thread);
    fibre->stack_pointer = return_address - SAVED_REGISTERS;
    fibre->state = NEW;
  }
  bool any = true;
  for (State from = NEW; any; from = AT_BLOCK_BARRIER) {
    any = false;
    for (unsigned first = 0; first < n_threads; first += WARP) {
      unsigned stop = first + WARP < n_threads ? first + WARP : n_threads;
      any |= resume(first, stop, from);
      while (resume(first, stop, AT_WARP_BARRIER)) {}
    }
  }
}

extern "C" {
void run_grid(Kernel entry, void** arguments, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
              unsigned block_y, unsigned block_z) {
  kernel = entry, kernel_arguments = arguments;
  gridDim = {grid_x, grid_y, grid_z}, blockDim = {block_x, block_y, block_z};
  for (unsigned z = 0; z < grid_z; z++)
    for (unsigned y = 0; y < grid_y; y++)
      for (unsigned x = 0; x < grid_x; x++) {
        blockIdx = {x, y, z};
        run_block(block_x * block_y * block_z);
      }
}

// One thread does all the work of a kernel whose loop strides over the grid.
void run_one_thread(Kernel entry, void** arguments) {
  threadIdx = blockIdx = {0, 0, 0};
  blockDim = gridDim = {1, 1, 1};
  entry(arguments);
}

// CuPy still makes some calls while Python shuts down, when they could no longer be answered in Python.
extern char _Py_NoneStruct;
void Py_IncRef(void*);
void free(void*);

int return_zero() { return 0; }

void* return_none() {
  Py_IncRef(&_Py_NoneStruct);
  return &_Py_NoneStruct;
}

void* free_memory(void* address) {
  free(address);
  return return_none();
}
}
