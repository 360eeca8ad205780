// Package harness runs the real binary against real servers, and judges the outcome with an oracle that shares no
// code with the product.
//
//	func TestDeleteReachesBothSinks(t *testing.T) {
//		t.Parallel()
//		w := harness.New(t)
//		w.Config(`
//			mappings:
//			  - collection: %name%.items
//			    elasticsearch: {index: "%name%-items"}
//			    redis: {key: "%name%:items:{{_id}}"}`)
//		w.Insert("items", `{"_id": 1, "n": 1}`, `{"_id": 2}`)
//		w.Start("run")
//		w.AwaitExact(harness.Items("items"))
//		w.Delete("items", 2)
//		w.AwaitExact(harness.Items("items"))
//	}
//
// %name% stands for the world's unique name in configs, arguments, targets, paths and keys. Every database, index and
// key that contains it is deleted from the shared servers after the test, so put it in every name.
//
// Methods fail the test when something goes wrong, so call them from the test's own goroutine.
package harness
