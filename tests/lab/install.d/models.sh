# all-MiniLM-L6-v2 by sentence-transformers, as exported to ONNX by Xenova: fp32 and quantised.
"$PYTHON" - <<'PYTHON'
from huggingface_hub import hf_hub_download

for name in ("onnx/model.onnx", "onnx/model_quantized.onnx", "tokenizer.json"):
    hf_hub_download("Xenova/all-MiniLM-L6-v2", name, local_dir=".")
PYTHON
