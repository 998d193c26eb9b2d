builtin.module attributes {ts.signature = "[\22arithmetic\22, [[\22x\22, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, \22POSITIONAL_OR_KEYWORD\22, {\22object\22: \22inspect:_empty\22}], [\22n\22, {\22Tensor\22: [\22array\22, \22int64\22, [12]]}, \22POSITIONAL_OR_KEYWORD\22, {\22object\22: \22inspect:_empty\22}]], {\22Tuple\22: [[{\22Record\22: [{\22class\22: \22builtins:list\22}, \22list\22, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28], [{\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22bool\22, [4]]}, {\22Tensor\22: [\22array\22, \22bool\22, [4]]}]]}, {\22Record\22: [{\22class\22: \22builtins:list\22}, \22list\22, [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12], [{\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Tensor\22: [\22array\22, \22bool\22, [4]]}, {\22Tensor\22: [\22array\22, \22bool\22, [4]]}, {\22Tensor\22: [\22array\22, \22float64\22, [4]]}]]}, {\22Tuple\22: [[{\22Tensor\22: [\22array\22, \22int64\22, [12]]}, {\22Tensor\22: [\22array\22, \22int64\22, [12]]}, {\22Tensor\22: [\22array\22, \22int64\22, [12]]}, {\22Tensor\22: [\22array\22, \22int64\22, [12]]}, {\22Tensor\22: [\22array\22, \22int64\22, [4]]}], {\22class\22: \22builtins:tuple\22}, []]}, {\22Tuple\22: [[{\22Tensor\22: [\22array\22, \22float64\22, [4]]}, {\22Number\22: [\22float\22]}, {\22Number\22: [\22float\22]}, {\22Number\22: [\22float\22]}], {\22class\22: \22builtins:tuple\22}, []]}], {\22class\22: \22builtins:tuple\22}, []]}, {\22Record\22: [{\22class\22: \22builtins:dict\22}, \22dict\22, [], []]}, [], []]"} {
  func.func @main(%x: !ts.tensor<array, float64, [4]>, %n: !ts.tensor<array, int64, [12]>) -> (!ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, bool, [4]>, !ts.tensor<array, bool, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, bool, [4]>, !ts.tensor<array, bool, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, int64, [12]>, !ts.tensor<array, int64, [12]>, !ts.tensor<array, int64, [12]>, !ts.tensor<array, int64, [12]>, !ts.tensor<array, int64, [4]>, !ts.tensor<array, float64, [4]>, !ts.float, !ts.float, !ts.float) {
    %0 = ts.constant() {value = "6"} : !ts.int
    %1 = ts.full(%0) : !ts.tensor<array, int64, []>
    %2 = ts.and(%n, %1) : !ts.tensor<array, int64, [12]>
    %3 = ts.constant() {value = "9"} : !ts.int
    %4 = ts.full(%3) : !ts.tensor<array, int64, []>
    %5 = ts.xor(%n, %4) : !ts.tensor<array, int64, [12]>
    %6 = ts.or(%2, %5) : !ts.tensor<array, int64, [12]>
    %7 = ts.constant() {value = "2"} : !ts.int
    %8 = ts.full(%7) : !ts.tensor<array, int64, []>
    %9 = ts.shift_left(%6, %8) : !ts.tensor<array, int64, [12]>
    %10 = ts.constant() {value = "1"} : !ts.int
    %11 = ts.full(%10) : !ts.tensor<array, int64, []>
    %12 = ts.shift_right(%9, %11) : !ts.tensor<array, int64, [12]>
    %13 = ts.not(%n) : !ts.tensor<array, int64, [12]>
    %14 = ts.constant() {value = "3"} : !ts.int
    %15 = ts.full(%14) : !ts.tensor<array, int64, []>
    %16 = ts.floor_div(%n, %15) : !ts.tensor<array, int64, [12]>
    %17 = ts.mod(%n, %15) : !ts.tensor<array, int64, [12]>
    %18 = ts.bitcast(%x) : !ts.tensor<array, int64, [4]>
    %19 = ts.constant() {value = "52"} : !ts.int
    %20 = ts.full(%19) : !ts.tensor<array, int64, []>
    %21 = ts.shift_right(%18, %20) : !ts.tensor<array, int64, [4]>
    %22 = ts.full(%10) : !ts.tensor<array, float64, []>
    %23 = ts.add(%x, %22) : !ts.tensor<array, float64, [4]>
    %24 = ts.acosh(%23) : !ts.tensor<array, float64, [4]>
    %25 = ts.constant() {value = "0"} : !ts.int
    %26 = ts.select(%x, %25) {axis = 0} : !ts.tensor<array, float64, []>
    %27 = ts.item(%26) : !ts.float
    %28 = ts.erf(%27) : !ts.float
    %29 = ts.erfc(%27) : !ts.float
    %30 = ts.constant() {value = "0.0"} : !ts.float
    %31 = ts.le(%27, %30) : !ts.bool
    %32 = ts.constant() {value = "1.0"} : !ts.float
    %33 = ts.mod(%27, %32) : !ts.float
    %34 = ts.eq(%33, %30) : !ts.bool
    %35 = ts.and(%31, %34) : !ts.bool
    %36 = ts.not(%35) : !ts.bool
    ts.check(%36) {error = "ValueError", message = "math domain error"}
    %37 = ts.lgamma(%27) : !ts.float
    %38 = ts.abs(%37) : !ts.float
    %39 = ts.constant() {value = "inf"} : !ts.float
    %40 = ts.eq(%38, %39) : !ts.bool
    %41 = ts.not(%40) : !ts.bool
    %42 = ts.abs(%27) : !ts.float
    %43 = ts.lt(%42, %39) : !ts.bool
    %44 = ts.not(%43) : !ts.bool
    %45 = ts.or(%41, %44) : !ts.bool
    ts.check(%45) {error = "OverflowError", message = "math range error"}
    %46 = ts.sin(%x) : !ts.tensor<array, float64, [4]>
    %47 = ts.cos(%x) : !ts.tensor<array, float64, [4]>
    %48 = ts.tan(%x) : !ts.tensor<array, float64, [4]>
    %49 = ts.asin(%x) : !ts.tensor<array, float64, [4]>
    %50 = ts.acos(%x) : !ts.tensor<array, float64, [4]>
    %51 = ts.atan(%x) : !ts.tensor<array, float64, [4]>
    %52 = ts.sinh(%x) : !ts.tensor<array, float64, [4]>
    %53 = ts.cosh(%x) : !ts.tensor<array, float64, [4]>
    %54 = ts.tanh(%x) : !ts.tensor<array, float64, [4]>
    %55 = ts.asinh(%x) : !ts.tensor<array, float64, [4]>
    %56 = ts.atanh(%x) : !ts.tensor<array, float64, [4]>
    %57 = ts.exp(%x) : !ts.tensor<array, float64, [4]>
    %58 = ts.expm1(%x) : !ts.tensor<array, float64, [4]>
    %59 = ts.full(%7) : !ts.tensor<array, float64, []>
    %60 = ts.pow(%59, %x) : !ts.tensor<array, float64, [4]>
    %61 = ts.log(%x) : !ts.tensor<array, float64, [4]>
    %62 = ts.log1p(%x) : !ts.tensor<array, float64, [4]>
    %63 = ts.log2(%x) : !ts.tensor<array, float64, [4]>
    %64 = ts.log10(%x) : !ts.tensor<array, float64, [4]>
    %65 = ts.sqrt(%x) : !ts.tensor<array, float64, [4]>
    %66 = ts.abs(%x) : !ts.tensor<array, float64, [4]>
    %67 = ts.constant() {value = "0.3333333333333333"} : !ts.float
    %68 = ts.full(%67) : !ts.tensor<array, float64, []>
    %69 = ts.pow(%66, %68) : !ts.tensor<array, float64, [4]>
    %70 = ts.copysign(%69, %x) : !ts.tensor<array, float64, [4]>
    %71 = ts.mul(%70, %70) : !ts.tensor<array, float64, [4]>
    %72 = ts.div(%x, %71) : !ts.tensor<array, float64, [4]>
    %73 = ts.sub(%70, %72) : !ts.tensor<array, float64, [4]>
    %74 = ts.full(%14) : !ts.tensor<array, float64, []>
    %75 = ts.div(%73, %74) : !ts.tensor<array, float64, [4]>
    %76 = ts.sub(%70, %75) : !ts.tensor<array, float64, [4]>
    %77 = ts.abs(%76) : !ts.tensor<array, float64, [4]>
    %78 = ts.full(%39) : !ts.tensor<array, float64, []>
    %79 = ts.lt(%77, %78) : !ts.tensor<array, bool, [4]>
    %80 = ts.where(%79, %76, %70) : !ts.tensor<array, float64, [4]>
    %81 = ts.floor(%x) : !ts.tensor<array, float64, [4]>
    %82 = ts.ceil(%x) : !ts.tensor<array, float64, [4]>
    %83 = ts.trunc(%x) : !ts.tensor<array, float64, [4]>
    %84 = ts.round(%x) : !ts.tensor<array, float64, [4]>
    %85 = ts.full(%25) : !ts.tensor<array, float64, []>
    %86 = ts.lt(%85, %x) : !ts.tensor<array, bool, [4]>
    %87 = ts.cast(%86) : !ts.tensor<array, float64, [4]>
    %88 = ts.lt(%x, %85) : !ts.tensor<array, bool, [4]>
    %89 = ts.cast(%88) : !ts.tensor<array, float64, [4]>
    %90 = ts.sub(%87, %89) : !ts.tensor<array, float64, [4]>
    %91 = ts.ne(%x, %x) : !ts.tensor<array, bool, [4]>
    %92 = ts.where(%91, %x, %90) : !ts.tensor<array, float64, [4]>
    %93 = ts.neg(%x) : !ts.tensor<array, float64, [4]>
    %94 = ts.copysign(%22, %x) : !ts.tensor<array, float64, [4]>
    %95 = ts.lt(%94, %85) : !ts.tensor<array, bool, [4]>
    %96 = ts.constant() {value = "4"} : !ts.int
    %97 = ts.constant() {value = "-1"} : !ts.int
    %98 = ts.slice(%x, %14, %96, %97) {axis = 0} : !ts.tensor<array, float64, [4]>
    %99 = ts.pow(%x, %98) : !ts.tensor<array, float64, [4]>
    %100 = ts.atan2(%x, %98) : !ts.tensor<array, float64, [4]>
    %101 = ts.abs(%98) : !ts.tensor<array, float64, [4]>
    %102 = ts.max(%66, %101) : !ts.tensor<array, float64, [4]>
    %103 = ts.min(%66, %101) : !ts.tensor<array, float64, [4]>
    %104 = ts.constant() {value = "3.273390607896142e+150"} : !ts.float
    %105 = ts.full(%104) : !ts.tensor<array, float64, []>
    %106 = ts.lt(%105, %102) : !ts.tensor<array, bool, [4]>
    %107 = ts.constant() {value = "3.054936363499605e-151"} : !ts.float
    %108 = ts.full(%107) : !ts.tensor<array, float64, []>
    %109 = ts.lt(%102, %108) : !ts.tensor<array, bool, [4]>
    %110 = ts.cast(%109) : !ts.tensor<array, float64, [4]>
    %111 = ts.constant() {value = "4.149515568880993e+180"} : !ts.float
    %112 = ts.full(%111) : !ts.tensor<array, float64, []>
    %113 = ts.mul(%110, %112) : !ts.tensor<array, float64, [4]>
    %114 = ts.add(%113, %22) : !ts.tensor<array, float64, [4]>
    %115 = ts.constant() {value = "2.409919865102884e-181"} : !ts.float
    %116 = ts.full(%115) : !ts.tensor<array, float64, []>
    %117 = ts.where(%106, %116, %114) : !ts.tensor<array, float64, [4]>
    %118 = ts.mul(%102, %117) : !ts.tensor<array, float64, [4]>
    %119 = ts.mul(%103, %117) : !ts.tensor<array, float64, [4]>
    %120 = ts.eq(%66, %78) : !ts.tensor<array, bool, [4]>
    %121 = ts.eq(%101, %78) : !ts.tensor<array, bool, [4]>
    %122 = ts.or(%120, %121) : !ts.tensor<array, bool, [4]>
    %123 = ts.mul(%118, %118) : !ts.tensor<array, float64, [4]>
    %124 = ts.mul(%119, %119) : !ts.tensor<array, float64, [4]>
    %125 = ts.add(%123, %124) : !ts.tensor<array, float64, [4]>
    %126 = ts.sqrt(%125) : !ts.tensor<array, float64, [4]>
    %127 = ts.div(%126, %117) : !ts.tensor<array, float64, [4]>
    %128 = ts.where(%122, %78, %127) : !ts.tensor<array, float64, [4]>
    %129 = ts.rem(%x, %98) : !ts.tensor<array, float64, [4]>
    %130 = ts.mod(%x, %98) : !ts.tensor<array, float64, [4]>
    %131 = ts.floor_div(%x, %98) : !ts.tensor<array, float64, [4]>
    %132 = ts.copysign(%x, %98) : !ts.tensor<array, float64, [4]>
    %133 = ts.max(%x, %98) : !ts.tensor<array, float64, [4]>
    %134 = ts.min(%x, %98) : !ts.tensor<array, float64, [4]>
    %135 = ts.eq(%x, %85) : !ts.tensor<array, bool, [4]>
    %136 = ts.lt(%66, %78) : !ts.tensor<array, bool, [4]>
    %137 = ts.ne(%x, %85) : !ts.tensor<array, bool, [4]>
    %138 = ts.and(%136, %137) : !ts.tensor<array, bool, [4]>
    %139 = ts.log2(%66) : !ts.tensor<array, float64, [4]>
    %140 = ts.floor(%139) : !ts.tensor<array, float64, [4]>
    %141 = ts.add(%140, %22) : !ts.tensor<array, float64, [4]>
    %142 = ts.where(%138, %141, %85) : !ts.tensor<array, float64, [4]>
    %143 = ts.cast(%142) : !ts.tensor<array, int32, [4]>
    %144 = ts.neg(%143) : !ts.tensor<array, int32, [4]>
    %145 = ts.constant() {value = "-2200"} : !ts.int
    %146 = ts.full(%145) : !ts.tensor<array, int32, []>
    %147 = ts.max(%144, %146) : !ts.tensor<array, int32, [4]>
    %148 = ts.constant() {value = "2200"} : !ts.int
    %149 = ts.full(%148) : !ts.tensor<array, int32, []>
    %150 = ts.min(%147, %149) : !ts.tensor<array, int32, [4]>
    %151 = ts.cast(%150) : !ts.tensor<array, float64, [4]>
    %152 = ts.div(%151, %74) : !ts.tensor<array, float64, [4]>
    %153 = ts.trunc(%152) : !ts.tensor<array, float64, [4]>
    %154 = ts.constant() {value = "2.0"} : !ts.float
    %155 = ts.full(%154) : !ts.tensor<array, float64, []>
    %156 = ts.pow(%155, %153) : !ts.tensor<array, float64, [4]>
    %157 = ts.mul(%x, %156) : !ts.tensor<array, float64, [4]>
    %158 = ts.mul(%157, %156) : !ts.tensor<array, float64, [4]>
    %159 = ts.mul(%153, %59) : !ts.tensor<array, float64, [4]>
    %160 = ts.sub(%151, %159) : !ts.tensor<array, float64, [4]>
    %161 = ts.pow(%155, %160) : !ts.tensor<array, float64, [4]>
    %162 = ts.mul(%158, %161) : !ts.tensor<array, float64, [4]>
    %163 = ts.abs(%162) : !ts.tensor<array, float64, [4]>
    %164 = ts.le(%22, %163) : !ts.tensor<array, bool, [4]>
    %165 = ts.cast(%164) : !ts.tensor<array, int32, [4]>
    %166 = ts.constant() {value = "0.5"} : !ts.float
    %167 = ts.full(%166) : !ts.tensor<array, float64, []>
    %168 = ts.lt(%163, %167) : !ts.tensor<array, bool, [4]>
    %169 = ts.cast(%168) : !ts.tensor<array, int32, [4]>
    %170 = ts.sub(%165, %169) : !ts.tensor<array, int32, [4]>
    %171 = ts.add(%143, %170) : !ts.tensor<array, int32, [4]>
    %172 = ts.full(%25) : !ts.tensor<array, int32, []>
    %173 = ts.where(%138, %171, %172) : !ts.tensor<array, int32, [4]>
    %174 = ts.full(%10) : !ts.tensor<array, int32, []>
    %175 = ts.sub(%173, %174) : !ts.tensor<array, int32, [4]>
    %176 = ts.constant() {value = "-1022"} : !ts.int
    %177 = ts.full(%176) : !ts.tensor<array, int32, []>
    %178 = ts.where(%135, %177, %175) : !ts.tensor<array, int32, [4]>
    %179 = ts.max(%178, %177) : !ts.tensor<array, int32, [4]>
    %180 = ts.mul(%x, %85) : !ts.tensor<array, float64, [4]>
    %181 = ts.add(%180, %22) : !ts.tensor<array, float64, [4]>
    %182 = ts.full(%19) : !ts.tensor<array, int32, []>
    %183 = ts.sub(%179, %182) : !ts.tensor<array, int32, [4]>
    %184 = ts.max(%183, %146) : !ts.tensor<array, int32, [4]>
    %185 = ts.min(%184, %149) : !ts.tensor<array, int32, [4]>
    %186 = ts.cast(%185) : !ts.tensor<array, float64, [4]>
    %187 = ts.div(%186, %74) : !ts.tensor<array, float64, [4]>
    %188 = ts.trunc(%187) : !ts.tensor<array, float64, [4]>
    %189 = ts.pow(%155, %188) : !ts.tensor<array, float64, [4]>
    %190 = ts.mul(%181, %189) : !ts.tensor<array, float64, [4]>
    %191 = ts.mul(%190, %189) : !ts.tensor<array, float64, [4]>
    %192 = ts.mul(%188, %59) : !ts.tensor<array, float64, [4]>
    %193 = ts.sub(%186, %192) : !ts.tensor<array, float64, [4]>
    %194 = ts.pow(%155, %193) : !ts.tensor<array, float64, [4]>
    %195 = ts.mul(%191, %194) : !ts.tensor<array, float64, [4]>
    %196 = ts.neg(%195) : !ts.tensor<array, float64, [4]>
    %197 = ts.where(%88, %196, %195) : !ts.tensor<array, float64, [4]>
    %198 = ts.constant() {value = "0.75"} : !ts.float
    %199 = ts.full(%198) : !ts.tensor<array, float64, []>
    %200 = ts.mul(%197, %199) : !ts.tensor<array, float64, [4]>
    %201 = ts.sub(%x, %200) : !ts.tensor<array, float64, [4]>
    %202 = ts.eq(%201, %85) : !ts.tensor<array, bool, [4]>
    %203 = ts.abs(%201) : !ts.tensor<array, float64, [4]>
    %204 = ts.lt(%203, %78) : !ts.tensor<array, bool, [4]>
    %205 = ts.ne(%201, %85) : !ts.tensor<array, bool, [4]>
    %206 = ts.and(%204, %205) : !ts.tensor<array, bool, [4]>
    %207 = ts.log2(%203) : !ts.tensor<array, float64, [4]>
    %208 = ts.floor(%207) : !ts.tensor<array, float64, [4]>
    %209 = ts.add(%208, %22) : !ts.tensor<array, float64, [4]>
    %210 = ts.where(%206, %209, %85) : !ts.tensor<array, float64, [4]>
    %211 = ts.cast(%210) : !ts.tensor<array, int32, [4]>
    %212 = ts.neg(%211) : !ts.tensor<array, int32, [4]>
    %213 = ts.max(%212, %146) : !ts.tensor<array, int32, [4]>
    %214 = ts.min(%213, %149) : !ts.tensor<array, int32, [4]>
    %215 = ts.cast(%214) : !ts.tensor<array, float64, [4]>
    %216 = ts.div(%215, %74) : !ts.tensor<array, float64, [4]>
    %217 = ts.trunc(%216) : !ts.tensor<array, float64, [4]>
    %218 = ts.pow(%155, %217) : !ts.tensor<array, float64, [4]>
    %219 = ts.mul(%201, %218) : !ts.tensor<array, float64, [4]>
    %220 = ts.mul(%219, %218) : !ts.tensor<array, float64, [4]>
    %221 = ts.mul(%217, %59) : !ts.tensor<array, float64, [4]>
    %222 = ts.sub(%215, %221) : !ts.tensor<array, float64, [4]>
    %223 = ts.pow(%155, %222) : !ts.tensor<array, float64, [4]>
    %224 = ts.mul(%220, %223) : !ts.tensor<array, float64, [4]>
    %225 = ts.abs(%224) : !ts.tensor<array, float64, [4]>
    %226 = ts.le(%22, %225) : !ts.tensor<array, bool, [4]>
    %227 = ts.cast(%226) : !ts.tensor<array, int32, [4]>
    %228 = ts.lt(%225, %167) : !ts.tensor<array, bool, [4]>
    %229 = ts.cast(%228) : !ts.tensor<array, int32, [4]>
    %230 = ts.sub(%227, %229) : !ts.tensor<array, int32, [4]>
    %231 = ts.add(%211, %230) : !ts.tensor<array, int32, [4]>
    %232 = ts.where(%206, %231, %172) : !ts.tensor<array, int32, [4]>
    %233 = ts.sub(%232, %174) : !ts.tensor<array, int32, [4]>
    %234 = ts.where(%202, %177, %233) : !ts.tensor<array, int32, [4]>
    %235 = ts.max(%234, %177) : !ts.tensor<array, int32, [4]>
    %236 = ts.mul(%201, %85) : !ts.tensor<array, float64, [4]>
    %237 = ts.add(%236, %22) : !ts.tensor<array, float64, [4]>
    %238 = ts.sub(%235, %182) : !ts.tensor<array, int32, [4]>
    %239 = ts.max(%238, %146) : !ts.tensor<array, int32, [4]>
    %240 = ts.min(%239, %149) : !ts.tensor<array, int32, [4]>
    %241 = ts.cast(%240) : !ts.tensor<array, float64, [4]>
    %242 = ts.div(%241, %74) : !ts.tensor<array, float64, [4]>
    %243 = ts.trunc(%242) : !ts.tensor<array, float64, [4]>
    %244 = ts.pow(%155, %243) : !ts.tensor<array, float64, [4]>
    %245 = ts.mul(%237, %244) : !ts.tensor<array, float64, [4]>
    %246 = ts.mul(%245, %244) : !ts.tensor<array, float64, [4]>
    %247 = ts.mul(%243, %59) : !ts.tensor<array, float64, [4]>
    %248 = ts.sub(%241, %247) : !ts.tensor<array, float64, [4]>
    %249 = ts.pow(%155, %248) : !ts.tensor<array, float64, [4]>
    %250 = ts.mul(%246, %249) : !ts.tensor<array, float64, [4]>
    %251 = ts.lt(%201, %85) : !ts.tensor<array, bool, [4]>
    %252 = ts.neg(%250) : !ts.tensor<array, float64, [4]>
    %253 = ts.where(%251, %252, %250) : !ts.tensor<array, float64, [4]>
    %254 = ts.abs(%253) : !ts.tensor<array, float64, [4]>
    %255 = ts.lt(%x, %98) : !ts.tensor<array, bool, [4]>
    %256 = ts.eq(%255, %86) : !ts.tensor<array, bool, [4]>
    %257 = ts.abs(%197) : !ts.tensor<array, float64, [4]>
    %258 = ts.min(%254, %257) : !ts.tensor<array, float64, [4]>
    %259 = ts.where(%256, %257, %258) : !ts.tensor<array, float64, [4]>
    %260 = ts.constant() {value = "1.7976931348623157e+308"} : !ts.float
    %261 = ts.full(%260) : !ts.tensor<array, float64, []>
    %262 = ts.copysign(%261, %x) : !ts.tensor<array, float64, [4]>
    %263 = ts.sub(%98, %x) : !ts.tensor<array, float64, [4]>
    %264 = ts.copysign(%259, %263) : !ts.tensor<array, float64, [4]>
    %265 = ts.add(%x, %264) : !ts.tensor<array, float64, [4]>
    %266 = ts.where(%120, %262, %265) : !ts.tensor<array, float64, [4]>
    %267 = ts.ne(%98, %98) : !ts.tensor<array, bool, [4]>
    %268 = ts.eq(%x, %98) : !ts.tensor<array, bool, [4]>
    %269 = ts.or(%267, %268) : !ts.tensor<array, bool, [4]>
    %270 = ts.where(%269, %98, %266) : !ts.tensor<array, float64, [4]>
    %271 = ts.le(%x, %98) : !ts.tensor<array, bool, [4]>
    %272 = ts.ne(%x, %98) : !ts.tensor<array, bool, [4]>
    %273 = ts.div(%x, %98) : !ts.tensor<array, float64, [4]>
    func.return %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %60, %61, %62, %63, %64, %65, %80, %81, %82, %83, %84, %92, %93, %66, %95, %91, %99, %100, %128, %129, %130, %131, %132, %133, %134, %270, %271, %272, %273, %12, %13, %16, %17, %21, %24, %28, %29, %37 : !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, bool, [4]>, !ts.tensor<array, bool, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, bool, [4]>, !ts.tensor<array, bool, [4]>, !ts.tensor<array, float64, [4]>, !ts.tensor<array, int64, [12]>, !ts.tensor<array, int64, [12]>, !ts.tensor<array, int64, [12]>, !ts.tensor<array, int64, [12]>, !ts.tensor<array, int64, [4]>, !ts.tensor<array, float64, [4]>, !ts.float, !ts.float, !ts.float
  }
}
