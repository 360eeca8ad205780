package harness

import (
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// Dimensions is the length of the vectors of StartModel.
const Dimensions = 4

// StartModel starts a fake model, and returns it with the section of a config that names it "small".
func (w *World) StartModel() (*testenv.FakeModel, string) {
	model := testenv.StartFakeModel(Dimensions)
	w.tb.Cleanup(model.Close)
	return model, fmt.Sprintf("embedders: {small: {url: %q, model: fake}}\n", model.URL+"/v1")
}

func withVector(body bson.Raw, text string) bson.Raw {
	var fields bson.D
	_ = bson.Unmarshal(body, &fields) // MongoDB made it
	body, _ = bson.Marshal(append(fields, bson.E{Key: "vector", Value: testenv.FakeVector("fake", text, Dimensions)}))
	return body
}
