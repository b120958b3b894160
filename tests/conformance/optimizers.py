"""Functions from a model to a model: right ones, and ones with a fault each."""

import onnx


def keep(model):
    return model


def name_the_nodes(model):
    """It edits the model, and returns nothing."""
    for node in model.graph.node:
        node.name = node.op_type


def change_the_operator(model):
    model.graph.node[0].op_type = "Abs"


def fix_the_sizes(model):
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3


def fix_the_outputs_sizes(model):
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 3


def rename_the_output(model):
    model.graph.node[0].output[0] = model.graph.output[0].name = "z"


def lose_the_node(model):
    del model.graph.node[:]


def use_its_own_operator(model):
    model.graph.node[0].domain = "acme"
    model.opset_import.append(onnx.helper.make_opsetid("acme", 1))
