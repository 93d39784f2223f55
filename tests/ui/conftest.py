import pytest


@pytest.fixture
def open_page():
    """Run a page without a browser, with keyword arguments as its URL's parameters."""
    from streamlit.testing.v1 import AppTest

    def run(page, **parameters):
        test = AppTest.from_file("entry.py", default_timeout=120)
        test.session_state.page = page
        test.query_params.update({key: str(value) for key, value in parameters.items()})
        assert not test.run().exception
        return test

    return run
