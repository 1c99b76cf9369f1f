"""Find wrong labels by the size of each example's gradient, all computed at once with vmap."""

import rushlight as rl
from rushlight import data, nn, optim
from rushlight.nn import functional as F

SPOILED = 20

rl.random.seed(0)
digits = data.Digits()
images, labels = next(iter(data.DataLoader(digits, len(digits))))
spoiled = rl.random.permutation(len(labels))[:SPOILED]
labels[spoiled] = (labels[spoiled] + rl.random.integers(1, 10, size=SPOILED)) % 10

model = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))
optimizer = optim.AdamW(model.parameters(), lr=1e-2, weight_decay=0.1)
for _ in range(100):
    optimizer.zero_grad()
    F.cross_entropy(model(images), labels).backward()
    optimizer.step()


def loss_of_one(params, image, label):
    return F.cross_entropy(nn.functional_call(model, params, image[None]), label[None])


params = {name: param.detach() for name, param in model.named_parameters()}
gradients = rl.vmap(rl.grad(loss_of_one), in_axes=(None, 0, 0))(params, images, labels)
for name, gradient in gradients.items():
    print(f"{name}: {gradient.shape}")

# Their mean is the gradient of the whole batch.
optimizer.zero_grad()
F.cross_entropy(model(images), labels).backward()
gaps = [rl.abs(gradients[name].mean(axis=0) - p.grad).max() for name, p in model.named_parameters()]
print(f"largest difference from the batch's gradient {rl.stack(gaps).max().item():.1e}")

squared_norms = sum((gradient**2).flatten(1).sum(axis=1) for gradient in gradients.values())
suspects = rl.argsort(squared_norms, descending=True)[:SPOILED]
caught = len(set(suspects.tolist()) & set(spoiled.tolist()))
print(f"the {SPOILED} largest gradients include {caught} of the {SPOILED} wrong labels")
