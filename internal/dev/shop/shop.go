// Package shop generates the catalogue that the demo and the benchmark sync. A document depends only on its id, so
// a copy can be checked without the original.
package shop

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
)

// BrandCount is the number of brands that products refer to.
const BrandCount = 50

// Product takes about 900 bytes as BSON. Its JSON leaves out the id, as a search body does.
type Product struct {
	ID          int       `bson:"_id" json:"-"`
	Revision    int       `bson:"revision" json:"revision"`
	SKU         string    `bson:"sku" json:"sku"`
	Name        string    `bson:"name" json:"name"`
	BrandID     int       `bson:"brand_id" json:"brand_id"`
	Category    string    `bson:"category" json:"category"`
	Price       float64   `bson:"price" json:"price"`
	Stock       int       `bson:"stock" json:"stock"`
	Tags        []string  `bson:"tags" json:"tags"`
	Size        Size      `bson:"size" json:"size"`
	Listed      time.Time `bson:"listed" json:"listed"`
	Description string    `bson:"description" json:"description"`
}

// Size is in millimetres.
type Size struct {
	Width  int `bson:"width" json:"width"`
	Height int `bson:"height" json:"height"`
	Depth  int `bson:"depth" json:"depth"`
}

// Brand is what a product's BrandID refers to.
type Brand struct {
	ID   int    `bson:"_id" json:"_id"`
	Name string `bson:"name" json:"name"`
}

var (
	materials  = strings.Fields("Oak Steel Linen Copper Walnut Ceramic Wool Glass Bamboo Marble")
	things     = strings.Fields("lamp chair kettle shelf blanket vase table mirror basket clock bowl stool")
	categories = strings.Fields("kitchen living bedroom office garden hallway")
	syllables  = strings.Fields("ba re mi to lu ka ne so vi da pe ro fi gu la me no ti")
)

// NewProduct returns the product with an id, at revision 0.
func NewProduct(id int) Product {
	const descriptionBytes = 630
	random := rand.New(rand.NewPCG(uint64(id), 1))
	pick := func(list []string) string { return list[random.IntN(len(list))] }
	description := make([]byte, 0, descriptionBytes+16)
	for len(description) < descriptionBytes {
		// As in real text, a few words are common and most are rare.
		description = append(appendWord(description, random.IntN(1+random.IntN(1+random.IntN(20000)))), ' ')
	}
	tag := func() string { return string(appendWord(nil, random.IntN(300))) }
	return Product{
		ID:          id,
		SKU:         fmt.Sprintf("SKU-%08d", id),
		Name:        pick(materials) + " " + pick(things),
		BrandID:     random.IntN(BrandCount),
		Category:    pick(categories),
		Price:       float64(500+random.IntN(40000)) / 100,
		Stock:       random.IntN(500),
		Tags:        []string{tag(), tag(), tag()},
		Size:        Size{50 + random.IntN(900), 50 + random.IntN(900), 50 + random.IntN(900)},
		Listed:      time.Date(2024, 1, 1, 0, 0, random.IntN(365*24*3600), 0, time.UTC),
		Description: string(description[:len(description)-1]),
	}
}

// NewBrand returns the brand with an id.
func NewBrand(id int) Brand {
	word := string(appendWord(nil, 1000+37*id))
	return Brand{ID: id, Name: strings.ToUpper(word[:1]) + word[1:]}
}

// appendWord spells a number in syllables.
func appendWord(text []byte, number int) []byte {
	for number += len(syllables); number > 0; number /= len(syllables) {
		text = append(text, syllables[number%len(syllables)]...)
	}
	return text
}

// Load inserts the documents that generate returns for the ids from 0 to count-1.
func Load[T any](ctx context.Context, into *mongo.Collection, count int, generate func(id int) T) error {
	const batchSize = 2000
	loading, ctx := errgroup.WithContext(ctx)
	loading.SetLimit(3)
	for first := 0; first < count && ctx.Err() == nil; first += batchSize {
		loading.Go(func() error {
			var batch []bson.Raw
			for id := first; id < min(first+batchSize, count); id++ {
				document, err := bson.Marshal(generate(id))
				if err != nil {
					return err
				}
				batch = append(batch, document)
			}
			_, err := into.InsertMany(ctx, batch)
			return err
		})
	}
	stopped := ctx.Err()
	if err := loading.Wait(); err != nil {
		return fmt.Errorf("load %s: %w", into.Name(), err)
	}
	return stopped
}
