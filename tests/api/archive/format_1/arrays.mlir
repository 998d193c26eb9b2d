builtin.module attributes {ts.signature = "[\22arrays\22, [[\22x\22, {\22Tensor\22: [\22array\22, \22float64\22, [\22n\22, 4]]}, \22POSITIONAL_OR_KEYWORD\22, {\22object\22: \22inspect:_empty\22}]], {\22Tuple\22: [[{\22Tensor\22: [\22array\22, \22float64\22, [null]]}, {\22Tensor\22: [\22array\22, \22float64\22, [null]]}, {\22Tuple\22: [[{\22Tensor\22: [\22array\22, \22float64\22, [null]]}, {\22Tensor\22: [\22array\22, \22float64\22, [null, 1, 3]]}, {\22Tensor\22: [\22array\22, \22float64\22, [2, 4]]}], {\22class\22: \22builtins:tuple\22}, []]}, {\22Tensor\22: [\22array\22, \22float64\22, [3]]}, {\22Tuple\22: [[{\22Tensor\22: [\22array\22, \22float64\22, [null]]}, {\22Tensor\22: [\22array\22, \22float64\22, [null, 4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [null, 4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [null, 4]]}, {\22Tensor\22: [\22array\22, \22int64\22, [null]]}], {\22class\22: \22builtins:tuple\22}, []]}, {\22Tuple\22: [[{\22Tensor\22: [\22array\22, \22float64\22, [null, 4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [null, null]]}, {\22Tensor\22: [\22array\22, \22int64\22, [null]]}, {\22Tensor\22: [\22array\22, \22float64\22, [null]]}, {\22Tensor\22: [\22scalar\22, \22float64\22, []]}], {\22class\22: \22builtins:tuple\22}, []]}, {\22Tuple\22: [[{\22Number\22: [\22int\22]}], {\22class\22: \22builtins:tuple\22}, []]}], {\22class\22: \22builtins:tuple\22}, []]}, {\22Record\22: [{\22class\22: \22builtins:dict\22}, \22dict\22, [], []]}, [], []]"} {
  func.func @main(%x: !ts.tensor<array, float64, ["n", 4]>) -> (!ts.tensor<array, float64, [?]>, !ts.tensor<array, float64, [?]>, !ts.tensor<array, float64, [?]>, !ts.tensor<array, float64, [?, 1, 3]>, !ts.tensor<array, float64, [2, 4]>, !ts.tensor<array, float64, [3]>, !ts.tensor<array, float64, [?]>, !ts.tensor<array, float64, [?, 4]>, !ts.tensor<array, float64, [?, 4]>, !ts.tensor<array, float64, [?, 4]>, !ts.tensor<array, int64, [?]>, !ts.tensor<array, float64, [?, 4]>, !ts.tensor<array, float64, [?, ?]>, !ts.tensor<array, int64, [?]>, !ts.tensor<array, float64, [?]>, !ts.tensor<array, float64, []>, !ts.int) {
    %0 = ts.size(%x) {axis = 0} : !ts.int
    %1 = ts.copy(%x) : !ts.tensor<array, float64, [?, 4]>
    %2 = ts.constant() {value = "-1"} : !ts.int
    %3 = ts.full(%2) : !ts.tensor<array, float64, []>
    %4 = ts.constant() {value = "0"} : !ts.int
    %5 = ts.lt(%4, %0) : !ts.bool
    ts.check(%5, %0) {error = "IndexError", message = "index 0 is out of bounds for axis 0 with size {}"}
    %6 = ts.select(%1, %4) {axis = 0} : !ts.tensor<array, float64, [4]>
    %7 = ts.constant() {value = "2"} : !ts.int
    %8 = ts.slice(%6, %4, %7, %7) {axis = 0} : !ts.tensor<array, float64, [2]>
    ts.write(%8, %3)
    %9 = ts.constant() {value = "01000000000000000100000000000000"} : !ts.tensor<array, int64, [2]>
    %10 = ts.constant() {value = "00000000000000000200000000000000"} : !ts.tensor<array, int64, [2]>
    %11 = ts.mul(%0, %2) : !ts.int
    %12 = ts.in_range(%9, %11, %0) : !ts.bool
    ts.check(%12, %0) {error = "IndexError", message = "an index is out of bounds for the size {}"}
    %13 = ts.constant() {value = "4"} : !ts.int
    %14 = ts.gather(%1, %9, %10) {axis = 0} : !ts.tensor<array, float64, [2]>
    %15 = ts.constant() {value = "5"} : !ts.int
    %16 = ts.full(%15) : !ts.tensor<array, float64, []>
    %17 = ts.add(%14, %16) : !ts.tensor<array, float64, [2]>
    ts.write(%14, %17)
    ts.scatter(%1, %14, %9, %10) {axis = 0, combine = "set"}
    %18 = ts.constant() {value = "1"} : !ts.int
    %19 = ts.lt(%18, %0) : !ts.bool
    ts.check(%19, %0) {error = "IndexError", message = "index 1 is out of bounds for axis 0 with size {}"}
    %20 = ts.select(%1, %18) {axis = 0} : !ts.tensor<array, float64, [4]>
    %21 = ts.arg_sort(%20, %13) {descending = false} : !ts.tensor<array, int64, [4]>
    %22 = ts.transpose(%1) {order = [1, 0]} : !ts.tensor<array, float64, [4, ?]>
    %23 = ts.mul(%0, %13) : !ts.int
    %24 = ts.reshape(%22, %23) : !ts.tensor<array, float64, [?]>
    %25 = ts.unsqueeze(%1) {axis = 1} : !ts.tensor<array, float64, [?, 1, 4]>
    %26 = ts.constant() {value = "3"} : !ts.int
    %27 = ts.slice(%25, %18, %26, %18) {axis = 2} : !ts.tensor<array, float64, [?, 1, 3]>
    %28 = ts.contiguous(%27) : !ts.tensor<array, float64, [?, 1, 3]>
    %29 = ts.unsqueeze(%6) {axis = 0} : !ts.tensor<array, float64, [1, 4]>
    %30 = ts.expand(%29, %7, %13) : !ts.tensor<array, float64, [2, 4]>
    %31 = ts.window(%20, %7, %18) {axis = 0} : !ts.tensor<array, float64, [3, 2]>
    %32 = ts.reduce(%31) {axes = [1], combine = "add"} : !ts.tensor<array, float64, [3]>
    %33 = ts.full(%4) : !ts.tensor<array, float64, []>
    %34 = ts.lt(%33, %1) : !ts.tensor<array, bool, [?, 4]>
    %35 = ts.reshape(%1, %23) : !ts.tensor<array, float64, [?]>
    %36 = ts.reshape(%34, %23) : !ts.tensor<array, bool, [?]>
    %37 = ts.nonzero(%36) : !ts.tensor<array, int64, [?]>
    %38 = ts.gather(%35, %37) {axis = 0} : !ts.tensor<array, float64, [?]>
    %39 = ts.gather(%1, %21) {axis = 1} : !ts.tensor<array, float64, [?, 4]>
    %40 = ts.where(%34, %1, %33) : !ts.tensor<array, float64, [?, 4]>
    %41 = ts.concat(%x, %1) {axis = 0} : !ts.tensor<array, float64, [?, 4]>
    %42 = ts.arg_reduce(%1) {axis = 1, combine = "max"} : !ts.tensor<array, int64, [?]>
    %43 = ts.scan(%1) {axis = 1, combine = "add"} : !ts.tensor<array, float64, [?, 4]>
    %44 = ts.transpose(%x) {order = [1, 0]} : !ts.tensor<array, float64, [4, ?]>
    %45 = ts.matmul(%1, %44) : !ts.tensor<array, float64, [?, ?]>
    %46 = ts.iota(%0) : !ts.tensor<array, int64, [?]>
    %47 = ts.to_list(%6) : !ts.list<!ts.float>
    %48 = ts.from_list(%47) : !ts.tensor<array, float64, [?]>
    %49 = ts.reduce(%1) {axes = [0, 1], combine = "mul"} : !ts.tensor<array, float64, []>
    %50 = ts.list() : !ts.list<!ts.tensor<array, float64, [?]>>
    %51 = ts.constant() {value = "True"} : !ts.bool
    ts.loop(%0, %51) do {
    ^bb0(%52: !ts.int):
      %53 = ts.select(%1, %52) {axis = 0} : !ts.tensor<array, float64, [4]>
      %54 = ts.min(%52, %13) : !ts.int
      %55 = ts.slice(%53, %4, %54, %18) {axis = 0} : !ts.tensor<array, float64, [?]>
      ts.append(%50, %55)
      ts.yield(%51)
    }
    %56 = ts.length(%50) : !ts.int
    %57 = ts.lt(%4, %56) : !ts.bool
    ts.check(%57) {error = "ValueError", message = "need at least one tensor to join"}
    %58 = ts.concat_list(%50) {axis = 0, stack = false} : !ts.tensor<array, float64, [?]>
    %59 = ts.min(%0, %13) : !ts.int
    %60 = ts.slice(%1, %4, %59, %18) {axis = 0} : !ts.tensor<array, float64, [?, 4]>
    %61 = ts.slice(%60, %4, %59, %18) {axis = 1} : !ts.tensor<array, float64, [?, ?]>
    %62 = ts.diagonal(%61) : !ts.tensor<array, float64, [?]>
    %63 = ts.random(%26) {distribution = "uniform"} : !ts.tensor<array, float64, [3]>
    func.return %62, %58, %24, %28, %30, %32, %38, %39, %40, %41, %42, %43, %45, %46, %48, %49, %26 : !ts.tensor<array, float64, [?]>, !ts.tensor<array, float64, [?]>, !ts.tensor<array, float64, [?]>, !ts.tensor<array, float64, [?, 1, 3]>, !ts.tensor<array, float64, [2, 4]>, !ts.tensor<array, float64, [3]>, !ts.tensor<array, float64, [?]>, !ts.tensor<array, float64, [?, 4]>, !ts.tensor<array, float64, [?, 4]>, !ts.tensor<array, float64, [?, 4]>, !ts.tensor<array, int64, [?]>, !ts.tensor<array, float64, [?, 4]>, !ts.tensor<array, float64, [?, ?]>, !ts.tensor<array, int64, [?]>, !ts.tensor<array, float64, [?]>, !ts.tensor<array, float64, []>, !ts.int
  }
}
