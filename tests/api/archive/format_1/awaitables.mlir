builtin.module attributes {ts.signature = "[\22awaitables\22, [[\22ready\22, {\22Record\22: [{\22class\22: \22tensorscript.ir.awaitables:Awaitable\22}, \22object\22, [\22_state\22], [{\22Tuple\22: [[{\22Number\22: [\22float\22]}], {\22class\22: \22tensorscript.ir.awaitables:_Ready\22}, [\22value\22]]}]]}, \22POSITIONAL_OR_KEYWORD\22, {\22object\22: \22inspect:_empty\22}], [\22x\22, {\22Tensor\22: [\22array\22, \22float64\22, [3]]}, \22POSITIONAL_OR_KEYWORD\22, {\22object\22: \22inspect:_empty\22}]], {\22Record\22: [{\22class\22: \22tensorscript.ir.awaitables:Awaitable\22}, \22object\22, [\22_state\22], [{\22Tuple\22: [[{\22Tensor\22: [\22array\22, \22float64\22, [3]]}], {\22class\22: \22tensorscript.ir.awaitables:_Ready\22}, [\22value\22]]}]]}, {\22Record\22: [{\22class\22: \22builtins:dict\22}, \22dict\22, [], []]}, [], []]"} {
  func.func @main(%ready: !ts.float, %x: !ts.tensor<array, float64, [3]>) -> !ts.tensor<array, float64, [3]> {
    %0 = ts.full(%ready) : !ts.tensor<array, float64, []>
    %1 = ts.add(%x, %0) : !ts.tensor<array, float64, [3]>
    func.return %1 : !ts.tensor<array, float64, [3]>
  }
}
