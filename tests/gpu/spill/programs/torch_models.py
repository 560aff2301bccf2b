"""PyTorch models that know nothing of spilling. Each maker returns a `Model`."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

LENGTHS = (2048, 1656, 1912, 1784, 2016, 1720, 1976, 1848, 1600, 2040, 1688)
WORDS = 32000


class Model(NamedTuple):
    module: nn.Module
    step: Callable[[], torch.Tensor]  # returns a number that depends on all of its work


def _in_bf16(make, *arguments, **options):
    torch.set_default_dtype(torch.bfloat16)
    try:
        return make(*arguments, **options)
    finally:
        torch.set_default_dtype(torch.float32)


def _noise(*shape):
    return torch.randn(*shape, dtype=torch.bfloat16)


def _energy(output):
    return output.float().square().mean()


def _sgd(module):
    return torch.optim.SGD(module.parameters(), lr=0.01, momentum=0.9)


def _adamw(module):
    return torch.optim.AdamW(module.parameters(), lr=1e-5, fused=True)


def _training(module, find_loss, optimizer):
    def step():
        optimizer.zero_grad()
        loss = find_loss()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return Model(module, step)


def _class_loss(module, inputs, targets):
    with torch.autocast("cuda", torch.bfloat16):
        return nn.functional.cross_entropy(module(inputs).flatten(0, -2), targets.flatten())


def _next_word_loss(module, text):
    with torch.autocast("cuda", torch.bfloat16):
        return module(text, labels=text).loss


def _classifier(module, inputs, targets, optimizer=_sgd):
    return _training(module, lambda: _class_loss(module, inputs, targets), optimizer(module))


def _images(count):
    return torch.randn(count, 3, 224, 224), torch.randint(1000, (count,))


def resnet():
    from torchvision.models import resnet50

    return _classifier(resnet50(), *_images(128))


def convnext():
    from torchvision.models import convnext_small

    return _classifier(convnext_small(), *_images(64), optimizer=_adamw)


def _encoder():
    words, width = 8192, 1024
    layer = nn.TransformerEncoderLayer(width, 16, 4 * width, batch_first=True, norm_first=True)
    layers = nn.TransformerEncoder(layer, 6, nn.LayerNorm(width), enable_nested_tensor=False)
    module = nn.Sequential(nn.Embedding(words, width), layers, nn.Linear(width, words))
    return module, *torch.randint(words, (2, 32, 512))


def transformer():
    return _classifier(*_encoder())


def epochs():
    """A step is three batches whose gradients add up, and then an evaluation."""
    module, inputs, targets = _encoder()
    optimizer = _sgd(module)

    def step():
        optimizer.zero_grad()
        for _ in range(3):
            _class_loss(module, inputs, targets).backward()
        optimizer.step()
        with torch.no_grad():
            return _class_loss(module, inputs, targets)

    return Model(module, step)


def compiled():
    module, inputs, targets = _encoder()
    return _classifier(torch.compile(module), inputs, targets)


def streams():
    """Each half of the batch goes through the transformer on a stream of its own."""
    module, inputs, targets = _encoder()
    sides = [torch.cuda.Stream(), torch.cuda.Stream()]

    def find_loss():
        main, losses = torch.cuda.current_stream(), []
        for side, *half in zip(sides, inputs.chunk(2), targets.chunk(2), strict=True):
            side.wait_stream(main)
            with torch.cuda.stream(side):
                losses.append(_class_loss(module, *half))
        for side in sides:
            main.wait_stream(side)
        return (losses[0] + losses[1]) / 2

    return _training(module, find_loss, _sgd(module))


def graph():
    """The transformer's first step runs as usual and is then captured. The others are replays."""
    eager, side, captured = transformer(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    outputs = []

    def step():
        if outputs:
            captured.replay()
            return outputs[0]
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            loss = eager.step()
        side.synchronize()
        eager.module.zero_grad()
        with torch.cuda.graph(captured, stream=side):
            outputs.append(eager.step())
        return loss

    return Model(eager.module, step)


def _llama(**shape):
    from transformers import LlamaConfig, LlamaForCausalLM

    return _in_bf16(LlamaForCausalLM, LlamaConfig(num_attention_heads=32, **shape))


def _llama_training(lengths):
    """A billion parameters in bf16."""
    module = _llama(
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=20,
        num_key_value_heads=4,
        use_cache=False,
    )
    text = torch.randint(WORDS, (4, max(lengths)))
    batches = (text[:, :length].contiguous() for length in itertools.cycle(lengths))
    return _training(module, lambda: _next_word_loss(module, next(batches)), _adamw(module))


def llama():
    return _llama_training(LENGTHS[:1])


def ragged():
    return _llama_training(LENGTHS)


def _served_llama():
    """4.6 billion parameters in bf16."""
    return _llama(
        hidden_size=4096, intermediate_size=14336, num_hidden_layers=20, num_key_value_heads=8
    ).eval()


def prefill():
    """A step reads two prompts, which have another length each time."""
    module, text = _served_llama(), torch.randint(WORDS, (2, max(LENGTHS)))
    lengths = itertools.cycle(LENGTHS)

    @torch.no_grad()
    def step():
        return _energy(module(text[:, : next(lengths)], use_cache=True, logits_to_keep=1).logits)

    return Model(module, step)


def decode():
    """A step is one token, after a prompt of 128."""
    module = _served_llama()
    with torch.no_grad():
        last = module(torch.randint(WORDS, (1, 128)), use_cache=True, logits_to_keep=1)

    @torch.no_grad()
    def step():
        nonlocal last
        last = module(last.logits.argmax(-1), past_key_values=last.past_key_values, use_cache=True)
        return _energy(last.logits)

    return Model(module, step)


def moe():
    """A Mixtral of 0.9 billion parameters in bf16. Each token goes to two of eight experts."""
    from transformers import MixtralConfig, MixtralForCausalLM

    config = MixtralConfig(
        hidden_size=1024,
        intermediate_size=3584,
        num_hidden_layers=9,
        num_attention_heads=16,
        num_key_value_heads=4,
        use_cache=False,
    )
    module, text = _in_bf16(MixtralForCausalLM, config), torch.randint(WORDS, (4, 2048))
    return _training(module, lambda: _next_word_loss(module, text), _adamw(module))


def _denoising(module, **inputs):
    return Model(module, torch.no_grad()(lambda: _energy(module(**inputs).sample)))


def _flux(build):
    """An image of 1024 by 1024, with half of FLUX's layers. Nearly all its memory is weights."""
    from diffusers import FluxTransformer2DModel

    return _denoising(
        build(functools.partial(FluxTransformer2DModel, num_layers=10, num_single_layers=19)),
        hidden_states=_noise(1, 4096, 64),
        encoder_hidden_states=_noise(1, 512, 4096),
        pooled_projections=_noise(1, 768),
        timestep=_noise(1).abs(),
        img_ids=_noise(4096, 3),
        txt_ids=_noise(512, 3),
    )


def flux():
    return _flux(_in_bf16)


def flux_cast():
    """The cast leaves holes all over PyTorch's cache."""
    return _flux(lambda make: make().bfloat16())


def unet():
    """Stable Diffusion's UNet, on sixteen images of 512 by 512."""
    from diffusers import UNet2DConditionModel

    return _denoising(
        _in_bf16(UNet2DConditionModel, cross_attention_dim=768).eval(),
        sample=_noise(16, 4, 64, 64),
        timestep=torch.full((16,), 500),
        encoder_hidden_states=_noise(16, 77, 768),
    )


def recommender():
    """Each step reads and updates other rows of a 4 GiB table."""
    rows, width, features, batch = 8 << 20, 128, 26, 16384
    module = nn.Sequential(
        nn.Embedding(rows, width, sparse=True),
        nn.Flatten(),
        nn.Linear(features * width, 1024),
        nn.ReLU(),
        nn.Linear(1024, 1024),
        nn.ReLU(),
        nn.Linear(1024, 2),
    )
    clicks = torch.randint(2, (batch,))

    def find_loss():
        items = torch.randint(rows, (batch, features), device=clicks.device)
        return _class_loss(module, items, clicks)

    return _training(module, find_loss, torch.optim.SGD(module.parameters(), lr=0.01))
