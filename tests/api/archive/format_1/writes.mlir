builtin.module attributes {ts.signature = "[\22writes\22, [[\22x\22, {\22Tensor\22: [\22array\22, \22float64\22, [3]]}, \22POSITIONAL_OR_KEYWORD\22, {\22object\22: \22inspect:_empty\22}], [\22n\22, {\22Number\22: [\22int\22]}, \22POSITIONAL_OR_KEYWORD\22, {\22object\22: \22inspect:_empty\22}]], {\22Tuple\22: [[{\22Tensor\22: [\22array\22, \22float64\22, [3]]}, {\22List\22: [{\22Number\22: [\22int\22]}, {\22class\22: \22builtins:list\22}]}], {\22class\22: \22builtins:tuple\22}, []]}, {\22Record\22: [{\22class\22: \22builtins:dict\22}, \22dict\22, [], []]}, [], []]"} {
  func.func @main(%x: !ts.tensor<array, float64, [3]>, %n: !ts.int) -> (!ts.tensor<array, float64, [3]>, !ts.list<!ts.int>) {
    %0 = ts.copy(%x) : !ts.tensor<array, float64, [3]>
    %1 = ts.constant() {value = "0"} : !ts.int
    %2 = ts.max(%n, %1) : !ts.int
    %3 = ts.list() : !ts.list<!ts.int>
    %4 = ts.constant() {value = "True"} : !ts.bool
    %5 = ts.loop(%2, %4, %3) : !ts.list<!ts.int> do {
    ^bb0(%6: !ts.int, %7: !ts.list<!ts.int>):
      %8 = ts.overflows(%6, %6) {operation = "mul"} : !ts.bool
      %9 = ts.not(%8) : !ts.bool
      ts.check(%9) {error = "OverflowError", message = "the integer does not fit in 64 bits"}
      %10 = ts.mul(%6, %6) : !ts.int
      %11 = ts.appended(%7, %10) : !ts.list<!ts.int>
      %12 = ts.constant() {value = "True"} : !ts.bool
      ts.yield(%12, %11)
    }
    %13 = ts.constant() {value = "2"} : !ts.int
    %14 = ts.iota(%13) : !ts.tensor<array, int64, [2]>
    %15 = ts.constant() {value = "-3"} : !ts.int
    %16 = ts.constant() {value = "3"} : !ts.int
    %17 = ts.in_range(%14, %15, %16) : !ts.bool
    ts.check(%17) {error = "IndexError", message = "an index is out of bounds for the size 3"}
    %18 = ts.constant() {value = "7.0"} : !ts.float
    %19 = ts.full(%18) : !ts.tensor<array, float64, []>
    %20 = ts.scattered(%0, %19, %14) {axis = 0, combine = "set"} : !ts.tensor<array, float64, [3]>
    %21 = ts.length(%5) : !ts.int
    %22 = ts.lt(%1, %21) : !ts.bool
    ts.check(%22) {error = "IndexError", message = "list assignment index out of range"}
    %23 = ts.constant() {value = "-1"} : !ts.int
    %24 = ts.replaced(%5, %1, %23) : !ts.list<!ts.int>
    %25 = ts.length(%24) : !ts.int
    %26 = ts.lt(%1, %25) : !ts.bool
    ts.check(%26) {error = "IndexError", message = "pop from empty list"}
    %27 = ts.add(%25, %23) : !ts.int
    %28 = ts.truncated(%24, %27) : !ts.list<!ts.int>
    func.return %20, %28 : !ts.tensor<array, float64, [3]>, !ts.list<!ts.int>
  }
}
