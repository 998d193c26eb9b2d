"""Every call that generated code makes to the system and its C library, apart from mathematics.

They are POSIX calls that Linux and macOS share. Where the two have nothing in common, each has
its own version here.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tensorscript.backends.native import tir
from tensorscript.backends.native.tir import Index, Pointer, Value

QUOTA_FILE = "/sys/fs/cgroup/cpu.max"
_CLOCK_REALTIME = 0  # the one clock whose number is the same on every system
_LARGEST_PAGE, _HUGE_PAGE = 64 << 10, 2 << 20
_MADV_DONTNEED, _MADV_HUGEPAGE, _MADV_NOHUGEPAGE = 4, 14, 15
_READ_AND_WRITE, _PRIVATE, _ANONYMOUS, _ANONYMOUS_ON_MACOS = 3, 2, 0x20, 0x1000
_AT_EXECFN, _RLIMIT_STACK, _SC_NPROCESSORS_ONLN_ON_MACOS = 31, 3, 58
_ATTRIBUTE_WORDS = 16  # room for a `pthread_attr_t`
_CORE_WORDS = 64  # in a set of cores
_WORKER_STACK_BYTES = 8 << 20  # what Linux usually gives a thread; macOS would give 512 KB
_MOST_STACK_BYTES = 128 << 20  # Linux maps nothing else this near the top of the main stack


def _is_macos() -> bool:
    return tir.current_target().is_macos


def _int(number: int) -> Value:
    return tir.constant(number, "int32")


def _text(text: str) -> Pointer:
    return tir.constant_data(f"{text}\0".encode())


def _call(name: str, *arguments: tir.Argument, result: str = "int32") -> Value:
    found: Value = tir.extern(name, result, *arguments)
    return found


# The process.


def process_id() -> Value:
    return _call("getpid").cast("int64")


def number_setting(variable: str) -> Value:
    """The number in a variable of the environment, or 0."""
    number, text = tir.Variable(0), tir.extern("getenv", "uint8*", _text(variable))
    with tir.if_(text.address != 0):
        number.set(_call("atoll", text, result="int64"))
    return number.get()


def nanoseconds() -> Value:
    time = tir.stack("int64", 2)
    _call("clock_gettime", _int(_CLOCK_REALTIME), time)
    return time[0] * 1_000_000_000 + time[1]


def milliseconds() -> Value:
    return nanoseconds() // 1_000_000


def fill_with_entropy(place: Pointer, size: int) -> None:
    """Where the system has none to give, the bytes stay as they are."""
    _call("getentropy", place, size)


# Memory.


def allocate(size: Index) -> Value:
    """The address of whole cache lines, or 0."""
    found: Pointer = tir.extern("aligned_alloc", "uint8*", tir.CACHE_LINE, size)
    return found.address


def allocate_large(size: Value) -> Value:
    """As `allocate`, for a large block, which may well be one that was just freed.

    glibc's `aligned_alloc` asks for more than the size. So it passes over such a block, and for
    the first several times takes new pages.
    """
    found = tir.Variable(allocate_words(size // 8).address)
    with tir.if_((found.get() == 0) | (found.get() % tir.CACHE_LINE != 0)):
        free(tir.pointer_at(found.get(), "uint8"))
        found.set(allocate(size))
    return found.get()


def allocate_words(count: Index) -> Pointer:
    """Its address is 0 if there is no memory."""
    found: Pointer = tir.extern("malloc", "int64*", count * 8)
    return found


def are_equal(first: Pointer, second: Pointer, size: Index) -> Value:
    return _call("memcmp", first, second, size) == 0


def free(place: Pointer) -> None:
    tir.extern("free", "void", place)


def map_zeros(size: int) -> Value:
    """The address of pages that cost nothing until they are used, or 0."""
    flags = _PRIVATE | (_ANONYMOUS_ON_MACOS if _is_macos() else _ANONYMOUS)
    arguments = 0, size, _int(_READ_AND_WRITE), _int(flags), _int(-1), 0
    return tir.maximum(_call("mmap", *arguments, result="int64"), 0)


def map_stack(size: int) -> Value:
    """As `map_zeros`, in small pages, since most stacks stay shallow."""
    address = map_zeros(size)
    if not _is_macos():
        with tir.if_(address != 0):
            _call("madvise", address, size, _int(_MADV_NOHUGEPAGE))
    return address


def unmap(address: Value, size: int) -> None:
    _call("munmap", address, size)


def _whole_pages(address: Value, size: Value, page: int) -> tuple[Value, Value]:
    return (address + page - 1) & -page, (address + size) & -page


def prefer_huge_pages(address: Value, size: Value) -> None:
    """For a large block. Each fault then brings in 2 MB at once."""
    if not _is_macos():
        start, stop = _whole_pages(address, size, _LARGEST_PAGE)
        _call("madvise", start, stop - start, _int(_MADV_HUGEPAGE))


def zero_lazily(address: Value, size: Value) -> Value:
    """Zero a large block without touching most of its pages, and tell whether that could be."""
    if _is_macos():
        return tir.as_value(False)
    start, stop = _whole_pages(address, size, _HUGE_PAGE)
    tir.zero_bytes(tir.pointer_at(address, "uint8"), start - address)
    tir.zero_bytes(tir.pointer_at(stop, "uint8"), address + size - stop)
    return _call("madvise", start, stop - start, _int(_MADV_DONTNEED)) == 0


# Threads.


def start_thread(handle: Pointer, function: Value, argument: Value) -> Value:
    """Whether it started. Nothing ever waits for its end."""
    if not _is_macos():
        return _call("pthread_create", handle, 0, function, argument) == 0
    attributes = tir.stack("int64", _ATTRIBUTE_WORDS)
    _call("pthread_attr_init", attributes)
    _call("pthread_attr_setstacksize", attributes, _WORKER_STACK_BYTES)
    failure = _call("pthread_create", handle, attributes, function, argument)
    _call("pthread_attr_destroy", attributes)
    return failure == 0


def thread_handle() -> Value:
    return _call("pthread_self", result="int64")


def thread_id() -> Value:
    """A number for this thread. A new thread may have an old one's handle, but not its number."""
    if _is_macos():
        number = tir.stack("int64", 1)
        _call("pthread_threadid_np", thread_handle(), number)
    else:
        number = tir.stack("int32", 1)
        _call("pthread_getcpuclockid", thread_handle(), number)
    return number[0].cast("int64")


def find_stack(here: Value, span: Pointer) -> None:
    """Store the lowest address of this thread's stack, and then its size."""
    thread = thread_handle()
    if _is_macos():
        size = span[1] = _call("pthread_get_stacksize_np", thread, result="int64")
        span[0] = _call("pthread_get_stackaddr_np", thread, result="int64") - size
        return
    # The C library would read a file to find the main thread's stack. The program's name tops it.
    top, limits = _call("getauxval", _AT_EXECFN, result="int64"), tir.stack("int64", 2)
    _call("getrlimit", _int(_RLIMIT_STACK), limits)
    size = tir.select(limits[0] < 0, _MOST_STACK_BYTES, tir.minimum(limits[0], _MOST_STACK_BYTES))
    span[0], span[1], attributes = top - size, size, tir.stack("int64", _ATTRIBUTE_WORDS)
    with (
        tir.if_((here < top - size) | (here > top)),
        tir.if_(_call("pthread_getattr_np", thread, attributes) == 0),
    ):
        _call("pthread_attr_getstack", attributes, span, span + 1)
        _call("pthread_attr_destroy", attributes)


def yield_core() -> None:
    _call("sched_yield")


def sleep(microseconds: int) -> None:
    _call("usleep", _int(microseconds))


def make_semaphore(words: Pointer) -> None:
    if _is_macos():
        words[0] = _call("dispatch_semaphore_create", 0, result="int64")
    else:
        _call("sem_init", words, _int(0), _int(0))


def signal_semaphore(words: Pointer) -> None:
    if _is_macos():
        _call("dispatch_semaphore_signal", words[0], result="int64")
    else:
        _call("sem_post", words)


def await_semaphore(words: Pointer) -> None:
    with tir.forever():
        if _is_macos():
            tir.break_if(_call("dispatch_semaphore_wait", words[0], -1, result="int64") == 0)
        else:
            tir.break_if(_call("sem_wait", words) == 0)


# Cores.


def usable_cores() -> Value:
    """How many cores this thread may use."""
    if _is_macos():
        return _call("sysconf", _int(_SC_NPROCESSORS_ONLN_ON_MACOS), result="int64")
    return _within_quota(_count_cores(_allowed_cores()))


def current_core() -> Value:
    """It is always 0 where threads cannot be placed."""
    if _is_macos():
        return tir.as_value(0)
    return _call("sched_getcpu").cast("int64") & 64 * _CORE_WORDS - 1


def keep_off_core(core: Value, handles: Pointer, count: Value, stride: int) -> None:
    """Let these threads use the cores that this one may, but for `core` if there are enough."""
    if _is_macos():
        return
    cores = _allowed_cores()
    with tir.if_(_count_cores(cores) > count):
        cores[core >> 6] = cores[core >> 6] & ~(1 << (core & 63))
    with tir.loop(0, count) as thread:
        _call("pthread_setaffinity_np", handles[thread * stride], 8 * _CORE_WORDS, cores)


def _allowed_cores() -> Pointer:
    cores = tir.stack("int64", _CORE_WORDS)
    tir.zero_bytes(cores, 8 * _CORE_WORDS)
    _call("sched_getaffinity", _int(0), 8 * _CORE_WORDS, cores)
    return cores


def _count_cores(cores: Pointer) -> Value:
    count = tir.Variable(0)
    with tir.loop(0, _CORE_WORDS) as word:
        count.set(count.get() + tir.intrinsic("llvm.ctpop", "int64", cores[word]))
    return count.get()


def _within_quota(visible: Value) -> Value:
    """A container may see every core, and yet be given the time of only a few."""
    cores, size = tir.Variable(visible), 64
    file = _call("fopen", _text(QUOTA_FILE), _text("re"), result="int64")
    with tir.if_(file != 0):
        # It holds the quota, or "max", and then the period.
        line, rest = tir.stack("uint8", size), tir.stack("int64", 1)
        tir.zero_bytes(line, size)
        _call("fread", line, 1, size - 1, file, result="int64")
        _call("fclose", file)
        quota = _call("strtoll", line, rest, _int(10), result="int64")
        period = _call("atoll", tir.pointer_at(rest[0], "uint8"), result="int64")
        with tir.if_((quota > 0) & (period > 0)):
            cores.set(tir.minimum(visible, (quota + period - 1) // period))
    return cores.get()


# Text.


@contextmanager
def _plain_locale() -> Iterator[None]:
    """The process's locale may write a comma for the point, which Python never does."""
    plain = _call("newlocale", _int(0), _text("C"), 0, result="int64")
    earlier = _call("uselocale", plain, result="int64")
    yield
    _call("uselocale", earlier, result="int64")
    with tir.if_(plain != 0):
        tir.extern("freelocale", "void", plain)


def write_float(characters: Pointer, room: Value, pattern: Pointer, value: Value) -> Value:
    """Format a float64 as `snprintf` does, by a pattern that has no "*"."""
    with _plain_locale():
        if _is_macos():
            arguments = tir.stack("float64", 1)  # a `va_list` is a plain pointer there
            arguments[0] = value
            written = _call("vsnprintf", characters, room, pattern, arguments)
        else:
            written = _call("strfromd", characters, room, pattern, value)
    return tir.maximum(written.cast("int64"), 0)


def read_float(characters: Pointer) -> Value:
    with _plain_locale():
        number = _call("strtod", characters, 0, result="float64")
    return number
