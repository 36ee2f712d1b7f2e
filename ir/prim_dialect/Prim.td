include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Prim_Dialect : Dialect {
  let name = "prim";
  let summary = "The text of a prim::Program";
  let description = [{
    Besides the operations below, each primitive of ir/prim.h is an operation under its own name,
    with the fields of its instruction as attributes:

        %1 = prim.reduce %0 {axes = array<i64: 1>, reducer = "max"} : <float32[s0,4]> -> <float32[s0]>
  }];
  let cppNamespace = "::clusterjit::prim_dialect";
  let isExtensible = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Prim_Tensor : TypeDef<Prim_Dialect, "Array"> {
  let mnemonic = "tensor";
  let summary = "a tensor whose extents are expressions";
  let description = "For example `!prim.tensor<float32[2*s0, floordiv(s1, 2)]>`.";
  let parameters = (ins "TypeKey":$key);
  let hasCustomAssemblyFormat = 1;
}

def Prim_Dims : AttrDef<Prim_Dialect, "Dims"> {
  let mnemonic = "dims";
  let summary = "a list of expressions";
  let description = "For example `#prim.dims<[0, s0 - 1]>`. The key's element type is unknown.";
  let parameters = (ins "TypeKey":$key);
  let hasCustomAssemblyFormat = 1;
}

class Prim_Op<string mnemonic, list<Trait> traits = []> : Op<Prim_Dialect, mnemonic, traits>;

def Prim_ProgramOp : Prim_Op<"program", [IsolatedFromAbove]> {
  let summary = "A program. Its block's arguments are the parameters, of which some are `weights`.";
  let arguments = (ins StrAttr:$program_name, OptionalAttr<DenseI64ArrayAttr>:$weights);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$program_name (`weights` $weights^)? attr-dict-with-keyword $body";
  let hasRegionVerifier = 1;
}

def Prim_SymbolOp : Prim_Op<"symbol", [HasParent<"ProgramOp">]> {
  let summary = "Binds the next symbol, from s0 on, to an extent or an element of a parameter";
  let arguments = (ins Prim_Tensor:$source, UnitAttr:$is_element, I32Attr:$position,
                       I64Attr:$example);
  let assemblyFormat = [{
    (`element` $is_element^):(`extent`)? $position `of` $source `example` $example attr-dict
    `:` type($source)
  }];
  let hasVerifier = 1;
}

def Prim_GuardOp : Prim_Op<"guard", [HasParent<"ProgramOp">]> {
  let summary = "Requires an expression to be \"zero\", \"nonzero\" or \"nonnegative\"";
  let arguments = (ins Prim_Dims:$expression, StrAttr:$relation);
  let assemblyFormat = "$expression `is` $relation attr-dict";
  let hasVerifier = 1;
}

def Prim_ReturnOp : Prim_Op<"return", [Terminator, HasParent<"ProgramOp">]> {
  let summary = "The results of a program";
  let arguments = (ins Variadic<Prim_Tensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` qualified(type($values)))?";
}
