builtin.module attributes {ts.signature = "[\22calls_python\22, [[\22x\22, {\22Tensor\22: [\22array\22, \22float64\22, [3]]}, \22POSITIONAL_OR_KEYWORD\22, {\22object\22: \22inspect:_empty\22}]], {\22Tensor\22: [\22array\22, \22float64\22, [null]]}, {\22Record\22: [{\22class\22: \22builtins:dict\22}, \22dict\22, [], []]}, [], []]"} {
  func.func @main(%x: !ts.tensor<array, float64, [3]>) -> !ts.tensor<array, float64, [?]> {
    %0 = ts.python_call(%x) {callee = "in_python#0"} : !ts.tensor<array, float64, [?]>
    %1 = ts.constant() {value = "2"} : !ts.int
    %2 = ts.full(%1) : !ts.tensor<array, float64, []>
    %3 = ts.mul(%0, %2) : !ts.tensor<array, float64, [?]>
    func.return %3 : !ts.tensor<array, float64, [?]>
  }
}
