// A Qt application that renders the Mandelbrot set, with its own page for the GPUs.

#include <QApplication>

#include "window.hpp"

int main(int argc, char **argv) {
    QApplication application(argc, argv);
    QCoreApplication::setOrganizationName("gpuhost");
    QCoreApplication::setApplicationName("viewer");
    Window window;
    window.show();
    return QApplication::exec();
}
