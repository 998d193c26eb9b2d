"""The C function through which Python calls an entry point, as it calls a built-in function.

It is written in LLVM because it returns a pointer, which the builder's functions cannot. It
reaches Python only through the words of `abi.Binding`, so the object links without Python.
"""

from tensorscript.backends.native.tir.llvm import Source
from tensorscript.backends.runtime.abi import PYTHON_CALL, WORD, Binding

MOST_ARGUMENTS = 32
SYMBOL = f"__tvm_ffi_{PYTHON_CALL}"
_CONTENT = 32  # where the content of a `bytes` object begins

_WORDS = "\n".join(
    f"%{word.name}.at = getelementptr i8, ptr %binding, i64 {_CONTENT + word * WORD}\n"
    f"%{word.name} = load ptr, ptr %{word.name}.at"
    for word in Binding
)

# A `TVMFFIAny` is two words: its type, which is 1 for an int, and its value.
SOURCE = Source(f"""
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
  store ptr @ts_python_call, ptr %value.at
  ret i32 0
}}
""")
