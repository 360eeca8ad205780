package testenv

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// The model is all-MiniLM-L6-v2 by Sentence Transformers, under Apache-2.0.
const (
	modelName    = "sentence-transformers/all-MiniLM-L6-v2"
	llamaVersion = "9222"
)

// RealModel starts llama.cpp's server with a small open model, and returns the address of its OpenAI API. The model
// comes from Hugging Face, or from the hub that HF_ENDPOINT names.
func RealModel(tb testing.TB) (url string) {
	tb.Helper()
	ctx := tb.Context()
	prefix, err := installConda(ctx, "llama.cpp", llamaVersion)
	Must(tb, err)
	dir, err := installOnce(ctx, filepath.Base(modelName), func(dir string) error {
		weights, err := downloadModelFile(ctx, "model.safetensors")
		vocabulary, vocabularyErr := downloadModelFile(ctx, "vocab.txt")
		if err := errors.Join(err, vocabularyErr, os.MkdirAll(dir, 0o755)); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, "model.gguf"), toGGUF(weights, string(vocabulary)), 0o644)
	})
	Must(tb, err)

	address := FreeAddr(tb)
	host, port, _ := net.SplitHostPort(address)
	var output bytes.Buffer
	cmd := exec.Command(filepath.Join(prefix, "bin", "llama-server"),
		"--embeddings", "--model", filepath.Join(dir, "model.gguf"), "--host", host, "--port", port)
	cmd.Stdout, cmd.Stderr = &output, &output
	process, err := StartProcess(cmd)
	Must(tb, err)
	tb.Cleanup(process.Kill)
	Must(tb, poll(ctx, 2*time.Minute, func(ctx context.Context) error {
		if process.Exited() {
			return permanent{fmt.Errorf("llama-server has ended:\n%s", lastLines(output.String()))}
		}
		_, err := download(ctx, "http://"+address+"/health")
		return err
	}))
	return "http://" + address + "/v1"
}

func downloadModelFile(ctx context.Context, name string) ([]byte, error) {
	return download(ctx, cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co")+"/"+modelName+"/resolve/main/"+name)
}

func download(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}

// tensorNames turns those of a BERT model into llama.cpp's.
var tensorNames = strings.NewReplacer(
	"embeddings.word_embeddings", "token_embd", "embeddings.position_embeddings", "position_embd",
	"embeddings.token_type_embeddings", "token_types", "embeddings.LayerNorm", "token_embd_norm", "encoder.layer", "blk",
	"attention.self.query", "attn_q", "attention.self.key", "attn_k", "attention.self.value", "attn_v",
	"attention.output.dense", "attn_output", "attention.output.LayerNorm", "attn_output_norm",
	"intermediate.dense", "ffn_up", "output.dense", "ffn_down", "output.LayerNorm", "layer_output_norm",
)

// toGGUF converts the model from safetensors, since llama.cpp reads only its own format and the hub has none in that.
func toGGUF(weights []byte, vocabulary string) []byte {
	const typeUint32, typeFloat32, typeBool, typeString, typeArray uint32 = 4, 6, 7, 8, 9
	const alignment = 32
	var file, data []byte
	put := func(values ...any) {
		for _, value := range values {
			if text, isText := value.(string); isText {
				file = append(binary.LittleEndian.AppendUint64(file, uint64(len(text))), text...)
			} else {
				file, _ = binary.Append(file, binary.LittleEndian, value) // all have a fixed size
			}
		}
	}
	pad := func(b []byte) []byte { return append(b, make([]byte, -len(b)&(alignment-1))...) }

	headerEnd := 8 + binary.LittleEndian.Uint64(weights)
	tensors := gjson.ParseBytes(weights[8:headerEnd]).Map()
	maps.DeleteFunc(tensors, func(name string, t gjson.Result) bool {
		return t.Get("dtype").Str != "F32" || strings.HasPrefix(name, "pooler.")
	})
	numbers := map[string]uint32{
		"bert.block_count": 6, "bert.context_length": 512, "bert.embedding_length": 384, "bert.feed_forward_length": 1536,
		"bert.attention.head_count": 12, "bert.pooling_type": 1, "tokenizer.ggml.token_type_count": 2,
	}
	tokens := strings.Split(strings.TrimSuffix(vocabulary, "\n"), "\n")
	put([]byte("GGUF"), uint32(3), uint64(len(tensors)), uint64(len(numbers)+5))
	put("general.architecture", typeString, "bert", "tokenizer.ggml.model", typeString, "bert")
	put("bert.attention.layer_norm_epsilon", typeFloat32, float32(1e-12), "bert.attention.causal", typeBool, false)
	for name, number := range numbers {
		put(name, typeUint32, number)
	}
	put("tokenizer.ggml.tokens", typeArray, typeString, uint64(len(tokens)))
	for _, token := range tokens {
		rest, continues := strings.CutPrefix(token, "##")
		if isSpecial := len(token) > 2 && token[0] == '['; !continues && !isSpecial {
			rest = "\u2581" + token
		}
		put(rest)
	}
	for name, t := range tensors {
		shape, span := t.Get("shape").Array(), t.Get("data_offsets").Array()
		put(tensorNames.Replace(name), uint32(len(shape)))
		for _, size := range slices.Backward(shape) {
			put(size.Uint())
		}
		put(uint32(0), uint64(len(data)))
		data = pad(append(data, weights[headerEnd+span[0].Uint():headerEnd+span[1].Uint()]...))
	}
	return append(pad(file), data...)
}
