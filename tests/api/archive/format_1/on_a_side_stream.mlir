builtin.module attributes {ts.signature = "[\22on_a_side_stream\22, [[\22x\22, {\22Tensor\22: [\22array\22, \22float64\22, [3]]}, \22POSITIONAL_OR_KEYWORD\22, {\22object\22: \22inspect:_empty\22}]], {\22Tuple\22: [[{\22Tensor\22: [\22array\22, \22float64\22, [3]]}, {\22Number\22: [\22int\22]}], {\22class\22: \22builtins:tuple\22}, []]}, {\22Record\22: [{\22class\22: \22builtins:dict\22}, \22dict\22, [], []]}, [], []]"} {
  func.func @main(%x: !ts.tensor<array, float64, [3]>) -> (!ts.tensor<array, float64, [3]>, !ts.int) {
    %0 = ts.constant() {value = "-1"} : !ts.int
    %1 = ts.constant() {value = "0"} : !ts.int
    ts.stream(%0, %1) {action = "wait_stream"}
    ts.stream(%0, %1) {action = "set_stream"}
    %2 = ts.constant() {value = "2"} : !ts.int
    %3 = ts.full(%2) : !ts.tensor<array, float64, []>
    %4 = ts.mul(%x, %3) : !ts.tensor<array, float64, [3]>
    ts.stream(%1, %1) {action = "set_stream"}
    ts.stream(%1, %0) {action = "wait_stream"}
    %5 = ts.constant() {value = "0"} : !ts.int
    %6 = ts.device(%5) {question = "current_device"} : !ts.int
    func.return %4, %6 : !ts.tensor<array, float64, [3]>, !ts.int
  }
}
