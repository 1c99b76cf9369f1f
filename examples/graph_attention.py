"""Find the communities of a random graph from a few labelled nodes, by graph attention."""

import argparse

import rushlight as rl
from rushlight import nn, optim
from rushlight.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nodes", type=int, default=3000)
parser.add_argument("--epochs", type=int, default=100)
options = parser.parse_args()

CLASSES, FEATURES, DEGREE, HEADS = 6, 32, 5, 4


def random_graph(count):
    """Nodes whose features hint at their class. Most edges stay within a class."""
    nodes = rl.arange(count)
    labels = nodes % CLASSES
    features = 0.25 * rl.randn(CLASSES, FEATURES)[labels] + rl.randn(count, FEATURES)
    starts = nodes.repeat_interleave(DEGREE)
    alike = rl.randint(count // CLASSES, starts.shape) * CLASSES + labels[starts]
    ends = rl.where(rl.rand(len(starts)) < 0.7, alike, rl.randint(count, starts.shape))
    edges = rl.stack([rl.cat([starts, ends, nodes]), rl.cat([ends, starts, nodes])])
    return features, edges, labels


class GraphAttention(nn.Module):
    """Each node takes a mean of its neighbours, weighted by a softmax over its incoming edges."""

    def __init__(self, inputs, width, heads, dropout=0.3):
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.project = nn.Linear(inputs, heads * width, bias=False)
        self.as_source = nn.Parameter(nn.init.xavier_uniform_(rl.empty(heads, width)))
        self.as_target = nn.Parameter(nn.init.xavier_uniform_(rl.empty(heads, width)))
        self.bias = nn.Parameter(rl.zeros(heads * width))

    def forward(self, x, edges):
        source, target = edges
        h = self.project(x).view(x.size(0), self.heads, -1)
        scores = (h * self.as_source).sum(dim=-1)[source] + (h * self.as_target).sum(dim=-1)[target]
        scores = F.leaky_relu(scores, 0.2)
        empty, index = h.new_zeros(h.shape[:2]), target.unsqueeze(1).expand_as(scores)
        peaks = empty.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
        weights = (scores - peaks[target]).exp()
        weights = weights / empty.index_add(0, target, weights)[target]
        weights = F.dropout(weights, self.dropout, self.training)
        gathered = rl.zeros_like(h).index_add_(0, target, weights.unsqueeze(-1) * h[source])
        return gathered.flatten(1) + self.bias


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = GraphAttention(FEATURES, 8, HEADS)
        self.second = GraphAttention(8 * HEADS, CLASSES, 1)

    def forward(self, x, edges):
        x = F.elu(self.first(F.dropout(x, 0.3, self.training), edges))
        return F.log_softmax(self.second(x, edges), dim=1)


rl.manual_seed(0)
features, edges, labels = random_graph(options.nodes)
known = rl.rand(options.nodes) < 0.1
model = Network()
optimizer = optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
for epoch in range(1, options.epochs + 1):
    model.train()
    optimizer.zero_grad()
    loss = F.nll_loss(model(features, edges)[known], labels[known])
    loss.backward()
    optimizer.step()
    if epoch % 10 == 0:
        model.eval()
        with rl.no_grad():
            right = model(features, edges).argmax(dim=1).eq(labels)[~known]
        print(f"epoch {epoch}: loss {loss.item():.3f}, accuracy {right.float().mean().item():.3f}")
