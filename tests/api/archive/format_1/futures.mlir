builtin.module attributes {ts.signature = "[\22futures\22, [[\22future\22, {\22Tuple\22: [[{\22Cell\22: [{\22Number\22: [\22int\22]}]}], {\22class\22: \22tensorscript.ir.futures:Future\22}, []]}, \22POSITIONAL_OR_KEYWORD\22, {\22object\22: \22inspect:_empty\22}], [\22n\22, {\22Number\22: [\22int\22]}, \22POSITIONAL_OR_KEYWORD\22, {\22object\22: \22inspect:_empty\22}]], {\22Tuple\22: [[{\22Tuple\22: [[{\22Cell\22: [{\22Union\22: [[{\22Tuple\22: [[{\22Record\22: [{\22class\22: \22builtins:ZeroDivisionError\22}, \22object\22, [\22args\22], [{\22Tuple\22: [[{\22Text\22: []}], {\22class\22: \22builtins:tuple\22}, []]}]]}], {\22class\22: \22tensorscript.ir.futures:Raised\22}, [\22error\22]]}, {\22Number\22: [\22float\22]}]]}]}], {\22class\22: \22tensorscript.ir.futures:Future\22}, []]}, {\22Number\22: [\22int\22]}], {\22class\22: \22builtins:tuple\22}, []]}, {\22Record\22: [{\22class\22: \22builtins:dict\22}, \22dict\22, [], []]}, [], []]"} {
  func.func @main(%future: !ts.list<!ts.int>, %n: !ts.int) -> (!ts.list<!ts.int>, !ts.list<!ts.tensor<array, int32, [?]>>, !ts.list<!ts.float>, !ts.int) {
    %0, %1, %2 = ts.fork() : !ts.list<!ts.int>, !ts.list<!ts.tensor<array, int32, [?]>>, !ts.list<!ts.float> do {
      %3 = ts.constant() {value = "0"} : !ts.int
      %4 = ts.ne(%n, %3) : !ts.bool
      %5 = ts.not(%4) : !ts.bool
      %6, %7 = ts.if(%5) : !ts.int, !ts.float do {
        %8 = ts.undefined() : !ts.float
        ts.yield(%3, %8)
      } {
        %9 = ts.cast(%n) : !ts.float
        %10 = ts.constant() {value = "1.0"} : !ts.float
        %11 = ts.div(%10, %9) : !ts.float
        %12 = ts.constant() {value = "1"} : !ts.int
        ts.yield(%12, %11)
      }
      %13 = ts.constant() {value = "6400000069000000760000006900000073000000690000006f0000006e000000200000006200000079000000200000007a00000065000000720000006f000000"} : !ts.tensor<array, int32, [16]>
      %14 = ts.list(%6) : !ts.list<!ts.int>
      %15 = ts.list(%13) : !ts.list<!ts.tensor<array, int32, [?]>>
      %16 = ts.list(%7) : !ts.list<!ts.float>
      ts.yield(%14, %15, %16)
    }
    %17 = ts.constant() {value = "0"} : !ts.int
    %18 = ts.get(%future, %17) : !ts.int
    %19 = ts.constant() {value = "1"} : !ts.int
    %20 = ts.overflows(%18, %19) {operation = "add"} : !ts.bool
    %21 = ts.not(%20) : !ts.bool
    ts.check(%21) {error = "OverflowError", message = "the integer does not fit in 64 bits"}
    %22 = ts.add(%18, %19) : !ts.int
    func.return %0, %1, %2, %22 : !ts.list<!ts.int>, !ts.list<!ts.tensor<array, int32, [?]>>, !ts.list<!ts.float>, !ts.int
  }
}
