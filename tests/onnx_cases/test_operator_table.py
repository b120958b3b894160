"""The table of operators is true."""

import inspect

from tests.onnx_cases.operator_table import PAGE, definition_for, page, schemas_by_operator


def test_the_page_is_current():
    command = "python -m tests.onnx_cases.operator_table"
    assert PAGE.read_text(encoding="utf-8") == page(), f"run `{command}`"


def test_each_definition_takes_every_input_and_attribute_of_its_versions():
    for schemas in schemas_by_operator().values():
        for schema in schemas:
            if definition := definition_for(schema):
                signature = inspect.signature(definition.function)
                signature.bind_partial(*schema.inputs, **schema.attributes)
