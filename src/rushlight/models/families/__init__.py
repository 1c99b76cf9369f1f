"""The architectures, by the `model_type` of their configs. Each class has its published name."""

from rushlight.models.families import bert, distilbert, gpt2, llama
from rushlight.models.pretrained import Pretrained

# The first of each is the default, for a config that names none.
FAMILIES: dict[str, tuple[type[Pretrained], ...]] = {
    "llama": (llama.LlamaForCausalLM,),
    "mistral": (llama.MistralForCausalLM,),
    "qwen2": (llama.Qwen2ForCausalLM,),
    "qwen3": (llama.Qwen3ForCausalLM,),
    "gpt2": (gpt2.GPT2LMHeadModel,),
    "bert": (
        bert.BertModel,
        bert.BertForMaskedLM,
        bert.BertForSequenceClassification,
        bert.BertForTokenClassification,
        bert.BertForQuestionAnswering,
    ),
    "distilbert": (
        distilbert.DistilBertModel,
        distilbert.DistilBertForMaskedLM,
        distilbert.DistilBertForSequenceClassification,
        distilbert.DistilBertForTokenClassification,
        distilbert.DistilBertForQuestionAnswering,
    ),
}
