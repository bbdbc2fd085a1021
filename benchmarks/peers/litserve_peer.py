"""A LitServe server around the hooks.

python -m benchmarks.peers.litserve_peer PORT
"""

import sys

import litserve
import torch
from fastapi import Response

from benchmarks.peers.hooks import Hooks, decode


class Features(litserve.LitAPI):
    def setup(self, device):
        self.hooks = Hooks("vgg16")

    def decode_request(self, request):
        return decode(request["images"].file.read())

    def predict(self, images):
        with torch.inference_mode():
            return torch.cat(self.hooks(images), dim=1)

    def encode_response(self, row):
        return Response(row.numpy().tobytes(), media_type="application/octet-stream")


if __name__ == "__main__":
    api = Features(max_batch_size=int(sys.argv[2]), batch_timeout=0.02, api_path="/features")
    server = litserve.LitServer(api, accelerator="cpu", timeout=False)
    server.run("127.0.0.1", int(sys.argv[1]), generate_client_file=False, log_level="warning")
