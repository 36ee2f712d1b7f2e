include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/IR/OpBase.td"

def Graph_Dialect : Dialect {
  let name = "graph";
  let summary = "An ONNX model in its own terms, one operation per node";
  let cppNamespace = "::clusterjit::graph";
  let useDefaultTypePrinterParser = 1;
  let extraClassDeclaration = [{
    // The elements of weights and of inputs' defaults, which the IR refers to by position.
    std::vector<Tensor> weights;
  }];
}

def Graph_Value : TypeDef<Graph_Dialect, "Val"> {
  let mnemonic = "value";
  let summary = "what is known of a value before a run";
  let description = [{
    For example `!graph.value<float32["batch", 3, ?]>`, `!graph.value<optional sequence int64>`,
    `!graph.value<map float32 keys string>` and `!graph.value<any unknown>`.
  }];
  let parameters = (ins "TypeKey":$key);
  let hasCustomAssemblyFormat = 1;
}

// An omitted optional input or output has the type `none`.
def Graph_Operand : AnyTypeOf<[Graph_Value, NoneType]>;

class Graph_Op<string mnemonic, list<Trait> traits = []> : Op<Graph_Dialect, mnemonic, traits>;

defvar NamesResults = DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>;

def Graph_ModelOp : Graph_Op<"model", [
    IsolatedFromAbove, DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmBlockArgumentNames"]>]> {
  let summary = "The main graph. `defaults` has a weight's number, or -1, for each input.";
  let arguments = (ins StrAttr:$graph_name, StrArrayAttr:$input_names, StrArrayAttr:$output_names,
                       OptionalAttr<DenseI64ArrayAttr>:$defaults);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $graph_name `inputs` $input_names `outputs` $output_names attr-dict-with-keyword $body
  }];
  let hasRegionVerifier = 1;
}

def Graph_NodeOp : Graph_Op<"node", [NamesResults]> {
  let summary = "An ONNX node. Its bodies use outer values directly.";
  let arguments = (ins
    Variadic<Graph_Operand>:$inputs,
    StrAttr:$op_type,
    DefaultValuedOptionalStrAttr<StrAttr, "">:$domain,
    I64Attr:$opset,
    StrAttr:$node_name,
    StrArrayAttr:$output_names,
    OptionalAttr<DictionaryAttr>:$settings,  // The ONNX attributes, apart from graphs.
    OptionalAttr<StrArrayAttr>:$body_names,

    // Set by passes.
    UnitAttr:$static_inputs,  // The inputs' types hold in every run, and are not mere advice.
    OptionalAttr<StrAttr>:$cluster,
    OptionalAttr<StrAttr>:$reason,  // Why it is in no cluster.
    OptionalAttr<StrAttr>:$option,  // The option behind `reason`, if any.
    UnitAttr:$uncompilable,
    OptionalAttr<StrArrayAttr>:$kept_apart,  // For each input, why it is made in another cluster.
    OptionalAttr<StrArrayAttr>:$kept_apart_options  // The option behind each, if any has one.
  );
  let results = (outs Variadic<Graph_Operand>:$outputs);
  let regions = (region VariadicRegion<SizedRegion<1>>:$bodies);
  let assemblyFormat = [{
    $op_type `` `(` $inputs `)` `name` $node_name (`with` $settings^)? attr-dict
    `:` functional-type($inputs, $outputs) $bodies
  }];
  let hasVerifier = 1;
}

def Graph_LiteralOp : Graph_Op<"literal", [NamesResults]> {
  let summary = "A constant small enough for passes to read";
  let arguments = (ins StrAttr:$value_name, ElementsAttr:$elements);
  let results = (outs Graph_Value:$result);
  let assemblyFormat = "$value_name $elements attr-dict `->` qualified(type($result))";
}

def Graph_WeightOp : Graph_Op<"weight", [NamesResults]> {
  let summary = "A constant whose elements are in the dialect's table of weights";
  let arguments = (ins StrAttr:$value_name, I64Attr:$number);
  let results = (outs Graph_Value:$result);
  let assemblyFormat = "$value_name `number` $number attr-dict `->` qualified(type($result))";
}

def Graph_NoneOp : Graph_Op<"none"> {
  let summary = "Stands for an omitted input";
  let results = (outs NoneType:$result);
  let assemblyFormat = "attr-dict";
}

def Graph_ClusterOp : Graph_Op<"cluster", [IsolatedFromAbove,
    DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames", "getAsmBlockArgumentNames"]>]> {
  let summary = "Nodes that are compiled together";
  let arguments = (ins Variadic<Graph_Value>:$inputs, StrAttr:$cluster_name);
  let results = (outs Variadic<Graph_Value>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    $cluster_name `` `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs) $body
  }];
  let hasRegionVerifier = 1;
}

def Graph_YieldOp : Graph_Op<"yield", [Terminator]> {
  let summary = "The outputs of a graph";
  let arguments = (ins Variadic<Graph_Value>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` qualified(type($values)))?";
}
