factory: object
