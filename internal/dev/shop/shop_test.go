package shop

import (
	"reflect"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestProductsAreRepeatableDistinctAndAbout900Bytes(t *testing.T) {
	descriptions := map[string]bool{}
	for id := range 500 {
		product := NewProduct(id)
		if !reflect.DeepEqual(product, NewProduct(id)) || descriptions[product.Description] {
			t.Fatalf("product %d is not repeatable, or repeats another", id)
		}
		descriptions[product.Description] = true
		if document, err := bson.Marshal(product); err != nil || len(document) < 860 || len(document) > 940 {
			t.Fatalf("product %d takes %d bytes (%v)", id, len(document), err)
		}
	}
}
