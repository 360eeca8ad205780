package snapshot

import "go.mongodb.org/mongo-driver/v2/bson"

// Partition is the share Index of Count equal shares of all documents, by the hash of _id. The zero value is all.
type Partition struct {
	Index, Count int
}

// Holds is an aggregation expression that is true if the _id which the expression id yields lies in the partition.
// MongoDB does the hashing, so a change stream and a read always agree.
func (p Partition) Holds(id string) bson.D {
	hash := bson.D{{Key: "$toHashedIndexKey", Value: id}}
	share := bson.D{{Key: "$abs", Value: bson.D{{Key: "$mod", Value: bson.A{hash, p.Count}}}}}
	return bson.D{{Key: "$eq", Value: bson.A{share, p.Index}}}
}

func (p Partition) condition() bson.D {
	if p.Count <= 1 {
		return nil
	}
	return bson.D{{Key: "$expr", Value: p.Holds("$_id")}}
}
