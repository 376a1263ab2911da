web: faust -A tailrace.app worker -p ${PORT:-8083}
