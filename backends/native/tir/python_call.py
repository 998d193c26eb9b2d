"""The C function through which Python calls an entry point, as it calls a built-in function.

It is written in LLVM because it returns a pointer, which the builder's functions cannot. It
reaches Python only through the words of `abi.Binding`, so the object links without Python. Beside
it is the interpreter of stubs (`runtime/fast_path/stubs.py`), which Python calls in the same way.
"""

from tensorscript.backends.native.tir.llvm import Source
from tensorscript.backends.runtime.abi import PYTHON_CALL, STUB_SLOTS, WORD, Binding, Step

MOST_ARGUMENTS = 32
SYMBOL = f"__tvm_ffi_{PYTHON_CALL}"
_CONTENT = 32  # where the content of a `bytes` object begins

_WORDS = "\n".join(
    f"%{word.name}.at = getelementptr i8, ptr %binding, i64 {_CONTENT + word * WORD}\n"
    f"%{word.name} = load ptr, ptr %{word.name}.at"
    for word in Binding
)

_ARITHMETIC = {Step.ADD: "add", Step.MULTIPLY: "mul", Step.AND: "and", Step.SHIFT: "ashr"}
_ARITHMETIC_STEPS = "\n".join(
    f"""{step.name}:
  %{name}.at = getelementptr i64, ptr %slots, i64 %c
  %{name}.c = load i64, ptr %{name}.at
  %{name} = {name} i64 %b, %{name}.c
  store i64 %{name}, ptr %a.at
  br label %advance"""
    for step, name in _ARITHMETIC.items()
)
_CALL_ARGUMENTS = "\n".join(
    f"""%x{n}.byte = getelementptr i8, ptr %c.at, i64 {n}
  %x{n}.narrow = load i8, ptr %x{n}.byte
  %x{n}.slot = zext i8 %x{n}.narrow to i64
  %x{n}.at = getelementptr i64, ptr %slots, i64 %x{n}.slot
  %x{n} = load i64, ptr %x{n}.at"""
    for n in range(WORD)
)
_STUB_INTERPRETER = f"""
define internal i64 @ts_stub_call(ptr %stub, ptr %objects, i64 %count) nounwind {{
start:
  %slots = alloca [{STUB_SLOTS} x i64]
  %used.at = getelementptr i8, ptr %stub, i64 {_CONTENT}
  %used = load i64, ptr %used.at
  %first = getelementptr i64, ptr %used.at, i64 1
  %steps = getelementptr i64, ptr %first, i64 %used
  %bytes = mul i64 %used, {WORD}
  call void @llvm.memcpy.p0.p0.i64(ptr %slots, ptr %first, i64 %bytes, i1 false)
  store ptr %objects, ptr %slots
  %second = getelementptr i64, ptr %slots, i64 1
  store ptr %slots, ptr %second
  br label %decode
decode:
  %step = phi ptr [%steps, %start], [%following, %advance], [%target, %jump]
  %kind = load i64, ptr %step
  %a.slot.at = getelementptr i64, ptr %step, i64 1
  %b.slot.at = getelementptr i64, ptr %step, i64 2
  %c.at = getelementptr i64, ptr %step, i64 3
  %a.slot = load i64, ptr %a.slot.at
  %b.slot = load i64, ptr %b.slot.at
  %c = load i64, ptr %c.at
  %a.at = getelementptr i64, ptr %slots, i64 %a.slot
  %b.at = getelementptr i64, ptr %slots, i64 %b.slot
  %a = load i64, ptr %a.at
  %b = load i64, ptr %b.at
  %address = inttoptr i64 %b to ptr
  %field = getelementptr i8, ptr %address, i64 %c
  %is_equal = icmp eq i64 %a, %b
  switch i64 %kind, label %RETURN [{" ".join(f"i64 {it:d}, label %{it.name}" for it in Step)}]
LOAD:
  %loaded = load i64, ptr %field
  store i64 %loaded, ptr %a.at
  br label %advance
STORE:
  store i64 %a, ptr %field
  br label %advance
{_ARITHMETIC_STEPS}
CALL:
  {_CALL_ARGUMENTS}
  %given = call i64 %address({", ".join(f"i64 %x{n}" for n in range(WORD))})
  store i64 %given, ptr %a.at
  br label %advance
JUMP_IF_EQUAL:
  br i1 %is_equal, label %jump, label %advance
JUMP_UNLESS_EQUAL:
  br i1 %is_equal, label %advance, label %jump
jump:
  %target = getelementptr [4 x i64], ptr %steps, i64 %c
  br label %decode
advance:
  %following = getelementptr i64, ptr %step, i64 4
  br label %decode
RETURN:
  ret i64 %a
}}
"""

# A `TVMFFIAny` is two words: its type, which is 1 for an int, and its value.
SOURCE = Source(f"""{_STUB_INTERPRETER}
define internal ptr @ts_python_call(ptr %binding, ptr %objects, i64 %count) nounwind {{
start:
  %arguments = alloca [{MOST_ARGUMENTS} x [2 x i64]]
  %result = alloca [2 x i64]
  {_WORDS}
  br label %next
next:
  %number = phi i64 [0, %start], [%following, %convert]
  %is_left = icmp slt i64 %number, %count
  br i1 %is_left, label %convert, label %converted
convert:
  %object.at = getelementptr ptr, ptr %objects, i64 %number
  %object = load ptr, ptr %object.at
  %value = call i64 %FROM_PYTHON(ptr %object)
  %type.at = getelementptr [2 x i64], ptr %arguments, i64 %number, i64 0
  %value.at = getelementptr [2 x i64], ptr %arguments, i64 %number, i64 1
  store i64 1, ptr %type.at
  store i64 %value, ptr %value.at
  %following = add i64 %number, 1
  br label %next
converted:
  store i64 0, ptr %result
  %given = trunc i64 %count to i32
  %keeps_lock = icmp eq ptr %UNLOCK, null
  br i1 %keeps_lock, label %locked, label %unlocked
locked:
  call i32 %CALL(ptr %ENTRY, ptr %arguments, i32 %given, ptr %result)
  br label %done
unlocked:
  %thread = call ptr %UNLOCK()
  call i32 %CALL(ptr %ENTRY, ptr %arguments, i32 %given, ptr %result)
  call void %LOCK(ptr %thread)
  br label %done
done:
  %answer.at = getelementptr i64, ptr %result, i64 1
  %answer = load i64, ptr %answer.at
  %made = call ptr %TO_PYTHON(i64 %answer)
  ret ptr %made
}}

define i32 @{SYMBOL}(ptr %handle, ptr %arguments, i32 %given, ptr %result) nounwind {{
  %value.at = getelementptr i64, ptr %result, i64 1
  store i64 1, ptr %result
  %is_for_stubs = icmp ne i32 %given, 0
  %chosen = select i1 %is_for_stubs, ptr @ts_stub_call, ptr @ts_python_call
  store ptr %chosen, ptr %value.at
  ret i32 0
}}
""")
