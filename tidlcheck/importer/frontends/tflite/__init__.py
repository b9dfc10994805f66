"""TIDL's two parsers of TFLite files: the delegate (osrt) and the stand-alone importer."""
