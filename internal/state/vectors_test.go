package state

import (
	"encoding/hex"
	"testing"

	"github.com/driftless-sync/driftless/mapping"
)

// Another id would have every stored text embedded again.
func TestTheIDOfAVectorNeverChanges(t *testing.T) {
	id := (&Store{deployment: "shop"}).vectorID(mapping.Text{Model: mapping.Model{Name: "m", Dimensions: 8}, Text: "a text"})
	if got := hex.EncodeToString(id); got != "8238c29bc628d937302823582d907cf602f332b6b9f9324a7d05b8015c092515" {
		t.Error(got)
	}
}
