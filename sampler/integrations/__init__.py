"""Adapters for transformers, vLLM, SGLang, FlashInfer's signatures and `torch.compile`.

Each is a module of its own, so a framework is imported only with its adapter.
"""
